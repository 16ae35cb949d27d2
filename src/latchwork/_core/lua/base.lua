-- What every script starts with: the server's time, and the check of the stored format.
local FORMAT = '1'

-- For how many microseconds a repeat of a request is recognised. script.py has the same figure for the client.
local REPEAT_LIFE = 30000000

-- Read once: on Redis 7.0, TIME moves on inside a script.
local time = redis.call('TIME')
local clock = time[1] * 1000000 + time[2]

-- Stops the script, before it has written anything, if the data is in a format that it does not know.
local function check_format(stored)
  if not stored and struct.size('L') < 8 then -- for a server whose INFO does not say so
    error({ err = 'LATCHWORK this server is a 32-bit build, whose scripts cut times short; use a 64-bit one' })
  end
  if stored and stored ~= FORMAT then
    error({ err = 'LATCHWORK the data in ' .. KEYS[1] .. ' has format ' .. stored
      .. ', which this version of latchwork cannot read; upgrade latchwork' })
  end
end
