#!lua flags=allow-oom
-- Frees a plain key if the caller holds it. Returns 1 if the lease had not lapsed.
--! include plain_key
if is_mine() then
  delete()
  return is_stale and 0 or 1
end
finish() -- an acquire that its caller gave up on may still be on its way
return 0
