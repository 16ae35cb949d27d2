#!lua flags=allow-oom
-- Settles a worker's finished runs, takes back lapsed claims, and claims what is due.
-- ARGV, after the usual three: terms; a handle for each success; a handle, verdict, delay and error for each other run.
-- A handle is a claim's token followed by the message's id.
--! include changes
local limit, lease, crash_limit, takes_suspect, interval, slack, successes = struct.unpack('>I4I8BBddI4', ARGV[4])
local RETRY, POSTPONE, HAND_BACK = 'r', 'p', 'h' -- or DEAD
local CRASHED = 'its worker died, or lost touch with the server, while it was running'

-- Ends a claim. Its message becomes `next_life`'s concern, unless it was cancelled or a successor replaces it.
local function end_claim(claim, next_life)
  local id, at = claim.id, claim.place .. claim.id
  local message, successor = load('m' .. id, id), load('s' .. id, id)
  redis.call('HDEL', records, 'm' .. id, 'c' .. id)
  redis.call('ZREM', index, RUNNING .. at, expiry(claim), tag_lane(claim.tag, RUNNING) .. at)
  local state = claim.cancelled == 0 and next_life(message)
  if state == DEAD then
    put_dead(message)
  end
  if successor then
    drop_pending(successor, true)
    put_pending(successor)
  elseif state == READY then
    put_pending(message)
  end
end

-- The common case, in three commands for the whole batch.
local function acknowledge()
  if successes == 0 then
    return 0
  end
  local fields, gone, unlisted, settled = {}, {}, {}, 0
  for i = 1, successes do
    local id = ARGV[4 + i]:sub(8)
    fields[2 * i - 1], fields[2 * i] = 'c' .. id, 's' .. id
  end
  local found = redis.call('HMGET', records, unpack(fields))
  for i = 1, successes do
    local handle, packed = ARGV[4 + i], found[2 * i - 1]
    if packed and packed:sub(1, 7) == handle:sub(1, 7) then
      settled = settled + 1
      if found[2 * i] then
        end_claim(claim_of(handle, packed), function() end)
      else
        local id, n = handle:sub(8), #unlisted
        gone[#gone + 1], gone[#gone + 2] = fields[2 * i - 1], 'm' .. id
        unlisted[n + 1], unlisted[n + 2] = RUNNING .. packed:sub(17, 30) .. id, 'e' .. packed:sub(8, 14) .. id
        if #packed > 30 then
          unlisted[n + 3] = tag_lane(packed:sub(31), RUNNING) .. packed:sub(17, 30) .. id
        end
      end
    end
  end
  if #gone > 0 then
    redis.call('HDEL', records, unpack(gone))
    redis.call('ZREM', index, unpack(unlisted))
  end
  return settled
end

local function settle_others()
  local settled = 0
  for i = 5 + successes, #ARGV, 4 do
    local handle, verdict, delay, reason = ARGV[i], ARGV[i + 1], ARGV[i + 2], ARGV[i + 3]
    local claim = claim_of(handle, redis.call('HGET', records, 'c' .. handle:sub(8)))
    if claim then
      settled = settled + 1
      end_claim(claim, function(message)
        if verdict == RETRY or verdict == POSTPONE then
          message.due = now + delay
        end
        if verdict ~= POSTPONE and verdict ~= HAND_BACK then
          message.attempts = message.attempts + 1
          set_error(message, reason)
        end
        return verdict == DEAD and DEAD or READY
      end)
    end
  end
  return settled
end

local function due_in(letter, count)
  return redis.call('ZRANGE', index, '(' .. letter, '(' .. letter .. struct.pack('>I7', now + 1), 'BYLEX', 'LIMIT', 0, count)
end

local function take_back_lapsed()
  for _, member in ipairs(due_in('e', 50)) do
    if budget <= 0 then
      return
    end
    local id = member:sub(9)
    local claim = decode_claim(id, redis.call('HGET', records, 'c' .. id))
    end_claim(claim, function(message)
      -- A worker that said it was leaving has not crashed.
      if claim.leaving == 0 then
        message.attempts, message.crashes = message.attempts + 1, message.crashes + 1
        set_error(message, CRASHED .. ' (crash ' .. message.crashes .. ')')
      end
      return message.crashes >= crash_limit and claim.leaving == 0 and DEAD or READY
    end)
  end
end

-- When the rate next lets a message through. It saves up `slack` at most, which keeps the flow smooth.
local rate_at = interval > 0 and math.max(stored[6] and struct.unpack('>d', stored[6]) or 0, now - slack) or 0

local claimed = {}

local function claim_due(token)
  if interval > 0 then
    limit = math.min(limit, math.floor((now - rate_at) / interval) + 1)
  end
  if limit <= 0 or stored[5] then
    return {}
  end
  local members = takes_suspect == 1 and due_in(SUSPECT, 1) or {}
  for _, member in ipairs(due_in(READY, limit - #members)) do
    members[#members + 1] = member
  end
  local ids, claims, listed, unlisted = {}, {}, {}, {}
  local deadline = struct.pack('>I7', now + lease)
  local terms = token .. deadline .. '\0\0'
  for i, member in ipairs(members) do
    if budget <= 0 then
      break
    end
    local id, at = member:sub(ID_AT), member:sub(2)
    local record = redis.call('HGET', records, 'm' .. id)
    spend(#record)
    local tag_size, n = struct.unpack('>H', record, 22), #listed
    local tag = tag_size > 0 and record:sub(28, 27 + tag_size) or ''
    ids[i], claimed[2 * i - 1], claimed[2 * i] = id, token .. id, record
    claims[2 * i - 1], claims[2 * i] = 'c' .. id, terms .. at:sub(1, 14) .. tag
    unlisted[#unlisted + 1] = member
    listed[n + 1], listed[n + 2], listed[n + 3], listed[n + 4] = '0', RUNNING .. at, '0', 'e' .. deadline .. id
    if tag_size > 0 then
      unlisted[#unlisted + 1] = tag_lane(tag, READY) .. at
      listed[n + 5], listed[n + 6] = '0', tag_lane(tag, RUNNING) .. at
    end
  end
  if #ids > 0 then
    redis.call('HSET', records, unpack(claims))
    redis.call('ZREM', index, unpack(unlisted))
    redis.call('ZADD', index, unpack(listed))
    if interval > 0 then
      rate_at = rate_at + #ids * interval
      redis.call('HSET', meta, 'rate', struct.pack('>d', rate_at))
    end
  end
  return ids
end

local wants_work = limit > 0
local outcome, is_repeat = once(function()
  local settled = acknowledge() + settle_others()
  local token = struct.pack('>I7', new_stamp())
  if wants_work then
    take_back_lapsed()
  end
  return { settled, token, claim_due(token) }
end)

if is_repeat then
  for _, id in ipairs(outcome[3]) do
    local claim = claim_of(outcome[2] .. id, redis.call('HGET', records, 'c' .. id))
    if claim then
      extend(claim, now + lease)
      claimed[#claimed + 1], claimed[#claimed + 2] = outcome[2] .. id, redis.call('HGET', records, 'm' .. id)
    end
  end
end

-- Microseconds until a lane has something to do, or -1.
local function until_first(letter, not_before)
  local first = wants_work and not (stored[5] and letter ~= 'e') and lane(letter, '1')[1]
  return first and math.ceil(math.max(0, due_of(first) - now, not_before - now)) or -1
end
return { outcome[1], claimed, until_first(READY, rate_at), until_first(SUSPECT, rate_at), until_first('e', 0) }
