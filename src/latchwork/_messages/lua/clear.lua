#!lua flags=allow-oom
-- Removes a batch of the pending or the dead: all of them, or those with one tag, whose runs are cancelled too.
-- Returns how many it removed, and whether there may be more.
--! include changes
local state, tag = ARGV[4], ARGV[5]
local BATCH = 200

local removed = 0

local function each(letter, act)
  local members = budget > 0 and lane(letter, BATCH) or {}
  for _, member in ipairs(members) do
    if budget <= 0 then
      return
    end
    act(member:sub(#letter + 15), member:sub(#letter + 1, #letter + 14))
  end
  if #members == BATCH then
    budget = 0
  end
end

local function remove_pending(id)
  local message, claim = find(id)
  drop_pending(message, claim)
  removed = removed + 1
end

return (once(function()
  if state == DEAD then
    each(DEAD, function(id, place)
      drop_dead(load(field_of(DEAD, place, id), id))
      removed = removed + 1
    end)
  elseif tag == '' then
    for _, letter in ipairs(PENDING) do
      each(letter, remove_pending)
    end
  else
    each(tag_lane(tag, RUNNING), function(id)
      spend(0)
      cancel_claim(decode_claim(id, redis.call('HGET', records, 'c' .. id)))
    end)
    each(tag_lane(tag, READY), remove_pending)
  end
  return { removed, budget <= 0 and 1 or 0 }
end))
