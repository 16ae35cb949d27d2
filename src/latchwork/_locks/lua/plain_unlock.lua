#!lua flags=allow-oom
-- Frees a plain key that holds the given value, whoever wrote it. Returns 1 if it did.
--! include plain_key
if not is_finished() then -- a repeat must spare the next holder, who may well use the same value
  if current ~= value then
    return 0
  end
  delete()
end
finish()
return 1
