-- A shortcut for the commonest send: new ids and no labels, to a queue that uses no keys, expiry or schedules. It
-- writes what request.once and store.move would, without their modules, whose setting up costs as much as the send.
-- Takes send.lua's arguments. Returns nothing, and has written nothing, unless all is as usual. Otherwise returns the
-- due times in MessagePack, and whether a crowd of idle workers may have to be told of them.
local function quick_send()
  local FIRST, SECOND, RANDOM_ID = 4, 1000000, 'n'
  local call, pack, read, max = redis.call, struct.pack, struct.unpack, math.max
  local meta, records, index, caller, number = KEYS[1], KEYS[2], KEYS[3], ARGV[2], ARGV[3] + 0

  local chosen = {} -- the fields of the ids that the user chose, as a list and as a set. A random id is never in use
  for i = FIRST, #ARGV, 3 do
    local if_exists, _, _, max_delay = read('>c1I8I8i8', ARGV[i + 1])
    local field, labels_size = if_exists ~= RANDOM_ID and 'm' .. ARGV[i], read('>H', ARGV[i + 2])
    if labels_size > 0 or max_delay >= 0 or chosen[field] then
      return
    elseif field then
      chosen[#chosen + 1], chosen[field] = field, true
    end
  end

  --! include base
  local now, receipt_field = clock + ARGV[1], 'r' .. caller
  local format, listed, last_stamp, sweep, announced, receipt =
    unpack(call('HMGET', meta, 'format', 'listed', 'stamp', 'sweep', 'announced', receipt_field))
  if format ~= FORMAT or not (listed and sweep and receipt) then
    return
  end
  local sweep_in, _, last_number = read('>I8', sweep) - now, read('>I8I8', receipt)
  if sweep_in <= 0 or sweep_in > SECOND or last_number >= number then
    return
  end
  local taken = chosen[1] and call('HMGET', records, unpack(chosen))
  for i = 1, #chosen do
    if taken[i] then
      return
    end
  end

  -- Each list starts with room for one message, as growing a table is slow.
  local written, members, dues, soonest, born = { 0, 0 }, { 0, 0 }, { 0 }, math.huge, read('>I8', last_stamp)
  for n = 1, (#ARGV - FIRST + 1) / 3 do
    local i = FIRST + 3 * (n - 1)
    local at, delay = read('>I8I8', ARGV[i + 1], 2)
    born = max(now, born + 1)
    local due = max(at, (born < now + 1000 and born or now) + delay)
    written[2 * n - 1], written[2 * n] = 'm' .. ARGV[i], pack('>I8I8I4B', due, born, 0, 0) .. ARGV[i + 2]
    members[2 * n - 1], members[2 * n] = '0', pack('>c1I7I7c0', 'p', due, born, ARGV[i])
    dues[n], soonest = due, due < soonest and due or soonest
  end
  local outcome = cmsgpack.pack(dues)
  call('HSET', records, unpack(written))
  call('ZADD', index, unpack(members))
  call('HSET', meta, 'stamp', pack('>I8', born),
    receipt_field, pack('>I8I8c1c0', clock + REPEAT_LIFE, number, '\0', outcome))

  local is_news = soonest <= read('>I7', call('ZRANGE', index, '(p', '(q', 'BYLEX', 'LIMIT', '0', '1')[1], 2)
  if is_news and not announced then -- the queue has never had a crowd; see wake.lua
    redis.pcall('SPUBLISH', meta, '') -- pcall: an ACL user may have no channels
  end
  return outcome, is_news and announced
end
