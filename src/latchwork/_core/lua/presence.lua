-- The workers' hash: 'format'; 'd'..id, a deadline and whether it still takes work; 'i'..id, its description.
local PRESENCE = '>I8B'

-- Returns whether a worker is alive, and whether it takes new work.
local function presence(packed)
  if not packed then
    return false, false
  end
  local deadline, serving = struct.unpack(PRESENCE, packed)
  return deadline > clock, deadline > clock and serving == 1
end
