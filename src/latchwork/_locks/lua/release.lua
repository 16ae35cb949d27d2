#!lua flags=allow-oom
-- Removes holders and waiters, and wakes whoever is next. Returns a letter for each: whether it was still live.
-- ARGV, for each: a name, an id, and '1' if a request to put it back may still be on its way.
-- A holder that knows that its lease has not run out sends only the first two.
local LIVE, GONE, REVOKED = '+', '-', 'r'
local state, lock_field, entry_field = KEYS[1], 'n' .. ARGV[1], 'e' .. ARGV[2]
local stored = redis.call('HMGET', state, 'format', lock_field, entry_field)
local format, first_lock, first_entry = stored[1], stored[2], stored[3]

-- The common case, a mutex that nobody waits for, is over before anything else has been set up. So it spells out what
-- it needs of layout.lua. Nor does it ask the time: while the entry is here, nobody else has had the lock.
local HELD_AND_UNWANTED, REVOKED_AT = '\0\0\0\1\0\0\0\1\0\0\0\0\0', 27
if #ARGV == 2 and format == '1' and first_lock == HELD_AND_UNWANTED .. ARGV[2] and first_entry:byte(REVOKED_AT) == 0 then
  redis.call('HDEL', state, lock_field, entry_field)
  return LIVE
end

--! include base
check_format(format)
--! import _locks/lua/lib/layout
--! import _locks/lua/lib/Bucket
--! import _locks/lua/lib/sweeping
local order, gate = KEYS[2], KEYS[3]
local bucket = Bucket.open(state, order, clock, redis.call('HGET', state, 'stamp'), gate)
local verdicts, marks = {}, 0
for i = 1, #ARGV, 3 do
  local name, id, may_be_put_back = ARGV[i], ARGV[i + 1], ARGV[i + 2] == '1'
  local entry, verdict = i == 1 and Bucket.decode_entry(id, first_entry) or bucket:entry(id), GONE
  if entry and entry.kind ~= layout.ABANDONED then
    local lock = i == 1 and Bucket.decode_lock(name, first_lock) or bucket:lock(name)
    bucket:remove(lock, entry)
    bucket:tidy(lock)
    bucket:wake_head(lock)
    bucket:save(lock)
    verdict = entry.revoked == 1 and REVOKED or bucket:has_lapsed(entry) and GONE or LIVE
  end
  if verdict == GONE or entry.kind ~= layout.HOLDER or may_be_put_back then
    -- An acquire or a put-back may still be on its way, and must then find that it is not wanted.
    local mark = struct.pack(layout.ENTRY, layout.ABANDONED, clock + REPEAT_LIFE, 0, 0, 0, 0, 0)
    redis.call('HSET', state, 'format', FORMAT, 'e' .. id, mark)
    marks = marks + 1
  end
  verdicts[#verdicts + 1] = verdict
end
if marks > 0 then
  redis.call('ZADD', order, '0', '')
  -- Marks clear away older marks, or they would pile up behind a lock that is never granted.
  sweeping.clear_marks(bucket, redis.call('HRANDFIELD', state, 4 * marks, 'WITHVALUES'), REPEAT_LIFE)
end
return table.concat(verdicts)
