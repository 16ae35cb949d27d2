#!lua
-- Takes a plain key that is free or stale, or says how many milliseconds it has left: -1 if it never expires.
--! include plain_key
if is_finished() then
  return { 'busy', 0 }
end
if not current or is_stale or is_mine() then
  write()
  return { expiry and 'taken over' or 'granted' }
end
return { 'busy', expiry and expiry - now or redis.call('PTTL', key) }
