#!lua flags=allow-oom
-- Extends the caller's lease on a plain key, and never brings it back. Answers as renew.lua does.
--! include plain_key
if is_stale or not is_mine() then
  return '-'
end
write()
return '+'
