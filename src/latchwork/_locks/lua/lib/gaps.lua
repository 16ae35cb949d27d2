-- The gaps in a limiter's line: runs of reservations that have been given back. A record's `freed` has them in order.
-- A gap is its first and last serial numbers, and its price: the microseconds that they added to the debt.
local GAP, SIZE = '>I8I8d', 24
local MOST = 4096
-- So many reservations are worth a request from every sleeper behind them.
local MANY = 32

local gaps = {}

-- Returns the gap at a position, counted from 1, if there is one.
function gaps.at(record, position)
  if position >= 1 and position * SIZE <= #record.freed then
    local first, last, price = struct.unpack(GAP, record.freed, (position - 1) * SIZE + 1)
    return { first = first, last = last, price = price }
  end
end

-- Returns how many gaps begin at or before a serial number.
function gaps.count_up_to(record, serial)
  local low, high = 0, #record.freed / SIZE
  while low < high do
    local middle = math.ceil((low + high) / 2)
    if gaps.at(record, middle).first <= serial then
      low = middle
    else
      high = middle - 1
    end
  end
  return low
end

function gaps.remove(record, from, to)
  record.freed = record.freed:sub(1, (from - 1) * SIZE) .. record.freed:sub(to * SIZE + 1)
end

-- Notes a gap, joined with its neighbours, and returns that. One at the end of the line comes off the debt instead.
function gaps.add(record, first, last, price)
  local ahead = gaps.count_up_to(record, first)
  local previous, following = gaps.at(record, ahead), gaps.at(record, ahead + 1)
  if following and following.first == last + 1 then
    last, price = following.last, price + following.price
    gaps.remove(record, ahead + 1, ahead + 1)
  end
  if previous and previous.last + 1 == first then
    first, price = previous.first, price + previous.price
    gaps.remove(record, ahead, ahead)
    ahead = ahead - 1
  end
  if last == record.serial then
    record.debt, record.serial, record.last_id = math.max(0, record.debt - price), first - 1, ''
    return nil
  end
  local freed = record.freed
  record.freed = freed:sub(1, ahead * SIZE) .. struct.pack(GAP, first, last, price) .. freed:sub(ahead * SIZE + 1)
  if #record.freed > MOST * SIZE then
    gaps.remove(record, 1, 1)
  end
  return { first = first, last = last, price = price }
end

-- Tells the sleeper behind a gap, on the channel that is named like the key. It moves up when the gap is about to begin,
-- or at once if the gap is most of the debt: that must reach the end of the line, or it would grow without limit.
function gaps.announce(key, name, record, gap)
  if gap then
    local is_urgent = gap.last - gap.first >= MANY and gap.price > record.debt / 2
    -- pcall: it is a hint, which an ACL may not allow.
    redis.pcall('SPUBLISH', key, struct.pack('>I8dB', gap.last + 1, gap.price, is_urgent and 1 or 0) .. name)
  end
end

return gaps
