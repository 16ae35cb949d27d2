--! include base
-- A bucket keeps many locks in two keys, neither of which is ever empty:
--   state, a hash: 'format'; 'stamp', the last token or ticket; 'n'..name, a lock; 'e'..id, an entry
--   order, sorted by member: each lock's holders by deadline, and its waiters by ticket
local state, order = KEYS[1], KEYS[2]
local HOLDER, WAITER, ABANDONED = 'h', 'w', 'x'
local LOCK, ENTRY = '>I4I4I4B', '>c1I8I8I8BB'

-- How many lapsed entries this script may still remove. Whoever is left waiting calls again at once.
local budget = 200

local function decode_lock(name, packed)
  local lock = { name = name, prefix = struct.pack('>H', #name) .. name, limit = 0, holders = 0, waiters = 0 }
  if packed then
    lock.limit, lock.holders, lock.waiters, lock.shared = struct.unpack(LOCK, packed)
  end
  return lock
end

local function encode_lock(lock)
  return struct.pack(LOCK, lock.limit, lock.holders, lock.waiters, lock.shared)
end

local function save_lock(lock)
  if lock.holders + lock.waiters == 0 then
    redis.call('HDEL', state, 'n' .. lock.name)
  else
    redis.call('HSET', state, 'n' .. lock.name, encode_lock(lock))
  end
end

-- An entry's number is its token or its ticket.
local function decode_entry(id, packed)
  if packed then
    local kind, deadline, since, number, shared, revoked, rest = struct.unpack(ENTRY, packed)
    return {
      id = id, kind = kind, deadline = deadline, since = since, number = number,
      shared = shared, revoked = revoked, who = packed:sub(rest),
    }
  end
end

local function encode_entry(entry)
  return struct.pack(ENTRY, entry.kind, entry.deadline, entry.since, entry.number, entry.shared, entry.revoked)
    .. entry.who
end

local function member(lock, entry)
  return lock.prefix .. struct.pack('>c1I8', entry.kind, entry.kind == HOLDER and entry.deadline or entry.number)
    .. entry.id
end

local function unlist(lock, entry)
  redis.call('ZREM', order, member(lock, entry))
  if entry.kind == HOLDER then
    lock.holders = lock.holders - 1
  else
    lock.waiters = lock.waiters - 1
  end
end

local function remove(lock, entry)
  unlist(lock, entry)
  redis.call('HDEL', state, 'e' .. entry.id)
end

local function entries(lock, kind, skip, count)
  local from = lock.prefix .. kind
  local found = redis.call('ZRANGE', order, '[' .. from, '(' .. from .. '\255', 'BYLEX', 'LIMIT', skip, count)
  for i = 1, #found do
    local id = found[i]:sub(#from + 9)
    found[i] = decode_entry(id, redis.call('HGET', state, 'e' .. id))
  end
  return found
end

-- Removes lapsed entries from the front, and returns the first that is left.
local function first_live(lock, kind)
  while (kind == HOLDER and lock.holders or lock.waiters) > 0 do
    local entry = entries(lock, kind, '0', '1')[1]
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
    -- pcall: an ACL user may have no channels, and then gets by on timers.
    redis.pcall('SPUBLISH', state .. ':' .. head.id:sub(1, 16), head.id)
  end
end
