-- Reading and changing the locks of a bucket. Include layout first.

-- How many lapsed entries this script may still remove. Whoever is left waiting calls again at once.
local budget = 200

local function decode_lock(name, packed)
  local limit, holders, waiters, shared, rest = 0, 0, 0, 0, 1
  if packed then
    limit, holders, waiters, shared, rest = struct.unpack(LOCK, packed)
  end
  return {
    name = name, prefix = struct.pack('>H', #name) .. name,
    limit = limit, holders = holders, waiters = waiters, shared = shared, sole = packed and packed:sub(rest) or '',
  }
end

local function encode_lock(lock)
  return struct.pack(LOCK, lock.limit, lock.holders, lock.waiters, lock.shared) .. lock.sole
end

local function save_lock(lock)
  if lock.holders + lock.waiters == 0 then
    redis.call('HDEL', state, 'n' .. lock.name)
  else
    redis.call('HSET', state, 'n' .. lock.name, encode_lock(lock))
  end
end

local function decode_entry(id, packed)
  if packed then
    local kind, deadline, since, number, shared, revoked, gated, rest = struct.unpack(ENTRY, packed)
    return {
      id = id, kind = kind, deadline = deadline, since = since, number = number,
      shared = shared, revoked = revoked, gated = gated, who = packed:sub(rest),
    }
  end
end

local function encode_entry(entry)
  return struct.pack(ENTRY, entry.kind, entry.deadline, entry.since, entry.number, entry.shared, entry.revoked,
    entry.gated) .. entry.who
end

local function member(lock, entry)
  return lock.prefix .. struct.pack('>c1I8', entry.kind, entry.kind == HOLDER and entry.deadline or entry.number)
    .. entry.id
end

-- A thread's first, short wait is a BLPOP on this list, with its next acquire pipelined behind it.
local function gate(entry)
  return state .. ':' .. entry.id
end

local function remove(lock, entry)
  if entry.gated == 1 then
    redis.pcall('DEL', gate(entry))
  end
  if entry.kind == HOLDER and lock.sole ~= '' then
    lock.sole = ''
  else
    redis.call('ZREM', order, member(lock, entry))
  end
  local count = entry.kind == HOLDER and 'holders' or 'waiters'
  lock[count] = lock[count] - 1
  redis.call('HDEL', state, 'e' .. entry.id)
end

local function entries(lock, kind, count)
  if kind == HOLDER and lock.sole ~= '' then
    return { decode_entry(lock.sole, redis.call('HGET', state, 'e' .. lock.sole)) }
  end
  local from = lock.prefix .. kind
  local found = redis.call('ZRANGE', order, '[' .. from, '(' .. from .. '\255', 'BYLEX', 'LIMIT', '0', count)
  for i = 1, #found do
    local id = found[i]:sub(#from + 9)
    found[i] = decode_entry(id, redis.call('HGET', state, 'e' .. id))
  end
  return found
end

-- Removes lapsed entries from the front, and returns the first that is left.
local function first_live(lock, kind)
  while (kind == HOLDER and lock.holders or lock.waiters) > 0 do
    local entry = entries(lock, kind, '1')[1]
    if entry.deadline > clock or budget == 0 then
      return entry
    end
    budget = budget - 1
    remove(lock, entry)
  end
end

local function tidy(lock)
  lock.holder, lock.head = first_live(lock, HOLDER), first_live(lock, WAITER)
end

local function has_room(lock, shared)
  return lock.holders == 0 or (shared == lock.shared and (shared == 1 or lock.holders < lock.limit))
end

-- Tells the head waiter if its turn has come. Its id starts with its session's, which names the channel.
local function wake_head(lock)
  local head = lock.head
  if head and has_room(lock, head.shared) then
    -- pcall: a wake-up is a hint. An ACL user may have no channels, and a moving slot refuses a new key.
    if head.gated == 1 then
      redis.pcall('RPUSH', gate(head), '')
    end
    redis.pcall('SPUBLISH', state .. ':' .. head.id:sub(1, 16), head.id)
  end
end
