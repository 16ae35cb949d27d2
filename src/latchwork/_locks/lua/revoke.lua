#!lua flags=allow-oom
-- Marks the holder with this token, so that it is renewed no more. Looks through one page of holders.
--! include layout
--! include bucket
local name, token, after = ARGV[1], tonumber(ARGV[2]), ARGV[3]
local PAGE = 500

check_format(redis.call('HGET', state, 'format'))

local lock = decode_lock(name, redis.call('HGET', state, 'n' .. name))

-- A renewal moves a holder towards the end, so paging by member misses none.
local from = lock.prefix .. HOLDER
local members = redis.call('ZRANGE', order, '(' .. from .. after, '(' .. from .. '\255', 'BYLEX', 'LIMIT', 0, PAGE)
for i = 1, lock.sole ~= '' and 1 or #members do
  local id = lock.sole ~= '' and lock.sole or members[i]:sub(#from + 9)
  local entry = decode_entry(id, redis.call('HGET', state, 'e' .. id))
  if entry.number == token and entry.deadline > clock then
    entry.revoked = 1
    redis.call('HSET', state, 'e' .. id, encode_entry(entry))
    return { 'revoked' }
  end
end
return #members < PAGE and { 'not found' } or { 'more', members[PAGE]:sub(#from + 1) }
