-- Clears away what dead processes left among `fields`, a list of the state's names and values.
local function sweep(fields)
  local in_use = {}
  for i = 1, #fields, 2 do
    local kind = fields[i]:sub(1, 1)
    if kind == 'n' then
      -- Read again: the list may be out of date by now.
      local lock = decode_lock(fields[i]:sub(2), redis.call('HGET', state, fields[i]))
      local before = budget
      tidy(lock)
      if budget < before then
        save_lock(lock)
      end
      if lock.holders + lock.waiters > 0 then
        in_use[#in_use + 1] = lock
      end
    elseif kind == 'e' and fields[i + 1]:sub(1, 1) == ABANDONED then
      if decode_entry('', fields[i + 1]).deadline < clock then
        redis.call('HDEL', state, fields[i])
      end
    end
  end
  return in_use
end
