-- A timer is named `TIMER.<kind> .. argument` (see keys.lua), and `fire.<kind>(argument)` runs when it is due.
-- A chunked job is a timer that is due at once and sets itself again while work remains.
--
-- timers    sorted set: what wakes or starts something
-- expiries  sorted set: what only cleans up
-- sweeps    sorted set: what cleans up after a release of format 1, which must never see it
local earliest

-- Asks a worker to look at the timers at this moment.
function timers.notice(at)
  if not earliest or at < earliest then earliest = at end
end

function timers.set(name, at)
  call('ZADD', keys.timers, at, name)
  timers.notice(at)
end

function timers.job(name)
  timers.set(name, clock.now)
end

-- Takes each member out of a set and handles it, as far as the allowance goes. The job `name` goes on from there.
function timers.drain(key, name, handle)
  while work.left > 0 do
    local member = call('SPOP', key)
    if not member then return end
    handle(member)
    work.left = work.left - 1
  end
  timers.job(name)
end

function timers.clear(name)
  call('ZREM', keys.timers, name)
end

function timers.expire(name, at)
  call('ZADD', keys.expiries, at == '+inf' and at or digits[math.ceil(at)], name)
end

-- Cancels an expiry.
function timers.keep(name)
  call('ZREM', keys.expiries, name)
end

-- Whether a send with this id came within the dedupe window. The id is stored as an expiry that does nothing.
function timers.seen(scope, id)
  local expires = id and call('ZSCORE', keys.expiries, TIMER.tidy .. pair(scope, id))
  return expires and tonumber(expires) > clock.now
end

function timers.remember(scope, id)
  if id then timers.expire(TIMER.tidy .. pair(scope, id), config.dedupe and clock.now + config.dedupe or '+inf') end
end

-- A dedupe id needs no work. Newer kinds of tidying use its letter because a worker of format 1 ignores
-- that one, and would fail on a letter that it does not know.
function fire.tidy(name)
  local index = name:match('^vacant:(.*)$')
  if index then return backlog.call_on(index) end
  local bucket = name:match('^removed:(.*)$')
  if bucket then return lifecycle.trim_removed(bucket) end
  local stamp, cursor = name:match('^recipients:(' .. ('%d'):rep(16) .. ')(%d+)$')
  if stamp then events.sweep(stamp, cursor) end
end

-- The function that fires a timer of this name; nil if its kind is unknown.
function timers.handler(name)
  local start = name:sub(1, 2)
  for kind, prefix in pairs(TIMER) do
    if prefix == start then return fire[kind] end
  end
end

-- Returns when the set next needs a look, or nil if it is empty.
local function fire_from(key)
  while work.left > 0 do
    local head = call('ZRANGE', key, 0, 0, 'WITHSCORES')
    local name, at = head[1], tonumber(head[2] or 0)
    if not name or at > clock.exact then return name and at end
    call('ZREM', key, name)
    local ok, problem = xpcall(function()
      timers.handler(name)(name:sub(3))
    end, locate)
    work.left = work.left - 1
    if not ok then
      -- One broken timer must not hold up the others, nor be forgotten.
      redis.log(redis.LOG_WARNING, 'rdurable: a timer failed: ' .. errors.text(problem))
      call('ZADD', key, clock.now + 60000, name)
    end
  end
  return clock.now
end

-- Fires what is due, as far as the allowance goes.
function timers.fire_due()
  for _, key in ipairs({ keys.timers, keys.expiries }) do
    local at = fire_from(key)
    if at then timers.notice(at) end
    work.left = math.max(work.left, 20)
  end
end

function timers.fire_sweeps()
  fire_from(keys.sweeps)
  work.left = math.max(work.left, 20)
end

-- A worker hears of its own timers in the reply. Those of other senders are announced to all workers,
-- unless they are so far off that a regular tick will find them.
function timers.flush()
  local delay = earliest and earliest - clock.exact
  if not delay or delay > 60000 then return end
  delay = string.format('%.3f', math.max(delay, 0))
  if not config.worker then call('SPUBLISH', keys.clock, delay) end
  return delay
end
