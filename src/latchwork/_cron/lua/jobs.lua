--! include base
--! include presence
-- All jobs share two keys, neither of which is ever empty, and read the workers' hash, which is also their channel.
--   jobs, a hash: 'format'; 'j'..name, a job; 'l'..name, its last run; 'h'..n..':'..name, a ring of its outcomes
--   index, sorted by member: 'j'..name for every job, and 'a'..name for those that need watching
local jobs, index, workers = KEYS[1], KEYS[2], KEYS[3]
local now = clock + ARGV[1] -- the test sandbox moves time on
local HISTORY, MOST_RUNS = 100, 200

local format = redis.call('HGET', jobs, 'format')
check_format(format)

local known = {}

-- Whether a worker is alive, and whether it takes new work.
local function worker_state(id)
  known[id] = known[id] or { presence(redis.call('HGET', workers, 'd' .. id)) }
  return known[id][1], known[id][2]
end

local function load(name)
  local packed = redis.call('HGET', jobs, 'j' .. name)
  return packed and cmsgpack.unpack(packed), packed
end

local function history_field(name, n)
  return 'h' .. n % HISTORY .. ':' .. name
end

local function is_declared(job)
  for _, definition in ipairs(job.definitions) do
    for _, id in ipairs(definition.workers) do
      if select(2, worker_state(id)) then
        return true
      end
    end
  end
  return false
end

local function names(letter, after, count)
  local found = redis.call('ZRANGE', index, '(' .. letter .. after, '(' .. letter .. '\255', 'BYLEX', 'LIMIT', 0, count)
  for i = 1, #found do
    found[i] = found[i]:sub(2)
  end
  return found
end
