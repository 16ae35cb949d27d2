#!lua flags=allow-oom
-- Lists a page of the locks in use, sweeping as it goes.
--! include layout
--! include bucket
--! include sweep
local cursor = ARGV[1]

check_format(redis.call('HGET', state, 'format'))
local page = redis.call('HSCAN', state, cursor, 'COUNT', '200')
local names = {}
for i, lock in ipairs(sweep(page[2])) do
  names[i] = lock.name
end
return { page[1], names }
