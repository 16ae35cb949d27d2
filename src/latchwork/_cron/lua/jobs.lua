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

local function keep(list, is_kept)
  local kept = {}
  for _, item in ipairs(list) do
    if is_kept(item) then
      kept[#kept + 1] = item
    end
  end
  return kept
end

local function any(list, holds)
  for _, item in ipairs(list) do
    if holds(item) then
      return true
    end
  end
  return false
end

local known = {}

local function worker_test(position)
  return function(id)
    known[id] = known[id] or { presence(redis.call('HGET', workers, 'd' .. id)) }
    return known[id][position]
  end
end
local is_alive, is_serving, is_settled = worker_test(1), worker_test(2), worker_test(3)

local function load(name)
  local packed = redis.call('HGET', jobs, 'j' .. name)
  return packed and cmsgpack.unpack(packed), packed
end

local function history_field(name, n)
  return 'h' .. n % HISTORY .. ':' .. name
end

local function is_declared(job)
  return any(job.definitions, function(definition)
    return any(definition.workers, is_serving)
  end)
end

local function watch(name, job, is_watched)
  if is_watched and not job.is_watched then
    redis.call('ZADD', index, 0, 'a' .. name)
  elseif job.is_watched and not is_watched then
    redis.call('ZREM', index, 'a' .. name)
  end
  job.is_watched = is_watched
end

local function names(letter, after, count)
  local found = redis.call('ZRANGE', index, '(' .. letter .. after, '(' .. letter .. '\255', 'BYLEX', 'LIMIT', 0, count)
  for i = 1, #found do
    found[i] = found[i]:sub(2)
  end
  return found
end
