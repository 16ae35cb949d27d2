-- The ways in which a claim ends. A handle is a claim's token followed by the message's id.
local DONE, RETRY, POSTPONE = 'a', 'r', 'p' -- a verdict may also be DEAD, or 'h' to hand the message back
local CRASHED = 'its worker died, or lost touch with the server, while it was running'

-- The handles that this script had no budget left for. Their worker sends them again.
local deferred = {}

-- `next_state` says what becomes of the message. With none, a cancel or a successor, it does not run again.
local function end_claim(claim, next_state)
  local id, at = claim.id, claim.place .. claim.id
  local message, successor = next_state and claim.cancelled == 0 and load('m' .. id, id), load('s' .. id, id)
  redis.call('HDEL', records, 'm' .. id, 'c' .. id)
  redis.call('ZREM', index, RUNNING .. at, expiry(claim), tag_lane(claim.tag, RUNNING) .. at)
  local state = message and next_state(message)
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

-- The common case, in four commands for all the handles in ARGV[first..last]. Returns how many were still valid.
local function acknowledge(first, last)
  if last < first then
    return 0
  end
  local fields, gone, unlisted, settled = {}, {}, {}, 0
  for i = first, last do
    fields[#fields + 1] = 'c' .. ARGV[i]:sub(8)
  end
  local found, has_successors = redis.call('HMGET', records, unpack(fields)), lane(WAITING, '1')[1]
  for i = 1, last - first + 1 do
    local handle, packed = ARGV[first + i - 1], found[i]
    if packed and packed:sub(1, 7) == handle:sub(1, 7) then
      local id = handle:sub(8)
      local has_successor = has_successors and redis.call('HEXISTS', records, 's' .. id) == 1
      if has_successor and budget <= 0 then
        deferred[#deferred + 1] = handle
      elseif has_successor then
        settled = settled + 1
        end_claim(claim_of(handle, packed))
      else
        settled = settled + 1
        local n = #unlisted
        gone[#gone + 1], gone[#gone + 2] = fields[i], 'm' .. id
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

-- Returns 1 if the claim was still valid.
local function settle(handle, verdict, delay, reason)
  if budget <= 0 then
    deferred[#deferred + 1] = handle
    return 0
  end
  local claim = claim_of(handle, redis.call('HGET', records, 'c' .. handle:sub(8)))
  if not claim then
    return 0
  end
  end_claim(claim, verdict ~= DONE and function(message)
    if verdict == RETRY or verdict == POSTPONE then
      message.due = now + delay
    end
    if verdict == RETRY or verdict == DEAD then
      message.attempts = message.attempts + 1
      set_error(message, reason)
    end
    return verdict == DEAD and DEAD or READY
  end)
  return 1
end

local function take_back_lapsed(by, crash_limit)
  for _, member in ipairs(due_in('e', by, 50)) do
    if budget <= 0 then
      return
    end
    local id = member:sub(9)
    local claim = decode_claim(id, redis.call('HGET', records, 'c' .. id))
    end_claim(claim, function(message)
      if claim.leaving == 1 then -- a worker that said so has not crashed
        return READY
      end
      message.attempts, message.crashes = message.attempts + 1, message.crashes + 1
      set_error(message, CRASHED .. ' (crash ' .. message.crashes .. ')')
      return message.crashes >= crash_limit and DEAD or READY
    end)
  end
end
