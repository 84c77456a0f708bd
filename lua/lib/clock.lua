-- The one clock: Redis's TIME, read once a batch, plus the namespace's test offset.
--
-- clock.now    whole milliseconds      clock.exact  with the fraction, so that no timer fires early
-- clock.real   without the offset, for leases
local last, used -- the latest stamp as a number, and as text if this batch made one
local last_run -- the latest of `clock.run_stamp`, if this batch made one

-- `clock.start` sets these.
clock.now = 0
clock.exact = 0
clock.real = 0

function clock.start(offset, stamp)
  local time = call('TIME')
  local real = time[1] * 1000 + time[2] / 1000
  clock.exact = real + (offset or 0)
  clock.now, clock.real = math.floor(clock.exact), math.floor(real)
  last = math.max(tonumber(stamp or 0), math.floor(clock.exact * 1000))
end

-- A number near the time in microseconds that never repeats or goes back. It is text because cjson
-- keeps only 14 digits; all have 16, so they compare as text too.
function clock.stamp()
  last = last + 1
  used = string.format('%d', last)
  return used
end

-- A stamp that no run of another partition has, since the archive names a run by it. A burst of starts can take
-- these ahead of the time, so they are counted apart from the stamps that are compared with deadlines.
function clock.run_stamp()
  if not config.partitions then return clock.stamp() end
  last_run = last_run or tonumber(call('HGET', keys.meta, 'run_stamp') or 0)
  local least = math.max(tonumber(clock.stamp()), last_run + 1)
  last_run = least + (config.partition - least) % config.partitions
  return string.format('%d', last_run)
end

function clock.flush()
  if used then call('HSET', keys.meta, 'stamp', used) end
  if last_run then call('HSET', keys.meta, 'run_stamp', string.format('%d', last_run)) end
end
