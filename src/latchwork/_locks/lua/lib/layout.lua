-- The bytes of a bucket, which keeps many locks in two keys. Neither key is ever empty.
--
-- state, a hash:
--   'format'
--   'stamp'     the tokens and tickets given out
--   'pause'     only on a server that has replaced another: until when nothing may be granted
--   'n'..name   a lock that is in use
--   'e'..id     an entry: a holder, a waiter, or the mark of a request that its caller has abandoned
-- order, a set sorted by member: each lock's holders by deadline, and its waiters by ticket.
--   A mutex names its one holder in its own record instead, so that a free lock never touches the order.
--
-- A lock may also have a gate: a list on which waiting threads block, and which holds one wake-up for a moment at most.
--
-- acquire.lua and release.lua repeat some of these bytes, for the sake of a free mutex.
local layout = {
  HOLDER = 'h', WAITER = 'w', ABANDONED = 'x',
  LOCK = '>I4I4I4B', -- limit, holders, waiters, shared; then the id of a mutex's holder
  ENTRY = '>c1I8I8I8BBB', -- kind, deadline, since, token or ticket, shared, revoked, how it waits; then the process
  AT_GATE = 2, -- how an entry waits. 0 is on a channel, and 1 is release 0.1.0 on a list of its own
  ENDLESS = '!', -- ends the id of a request that has no `wait`
  PAUSE = '>I8', -- when it ends; then the era of the server, for which there is one pause
}

-- The highest token or ticket; the latest token granted; a digest of that lock's name; and the latest token granted on
-- any other name. The last three tell a holder whom the server has forgotten whether anyone can have followed it.
local STAMPS = '>I8I8c8I8'

function layout.decode_stamps(packed)
  if packed and #packed > 8 then
    return struct.unpack(STAMPS, packed)
  end
  -- Release 0.1.0 writes only the first, which may then be a token on any name.
  local highest = packed and struct.unpack('>I8', packed) or 0
  return highest, highest, '--------', highest
end

local function digest(name)
  return redis.sha1hex(name):sub(1, 8)
end

-- Returns the next token or ticket, and what to store in 'stamp' if it is granted as a token on `name`.
function layout.next_stamp(packed, clock, name)
  local highest, granted, granted_on, granted_elsewhere = layout.decode_stamps(packed)
  local stamp, this_name = math.max(clock, highest + 1), digest(name)
  return stamp, struct.pack(STAMPS, stamp, stamp, this_name, this_name == granted_on and granted_elsewhere or granted)
end

-- Returns what to store in 'stamp' so that all later tokens and tickets exceed `floor`.
function layout.raise_stamps(packed, floor)
  local highest, granted, granted_on, granted_elsewhere = layout.decode_stamps(packed)
  return struct.pack(STAMPS, math.max(highest, floor), granted, granted_on, granted_elsewhere)
end

-- Returns the latest token that can have been granted on `name`.
function layout.latest_token(packed, name)
  local _, granted, granted_on, granted_elsewhere = layout.decode_stamps(packed)
  return digest(name) == granted_on and granted or granted_elsewhere
end

-- Returns the microseconds that are left of a pause.
function layout.pause_left(packed, clock)
  local left = packed and struct.unpack(layout.PAUSE, packed) - clock or 0
  -- No pause is this long, so the server's clock has been put back.
  return (left < 0 or left > 5000000) and 0 or left
end

return layout
