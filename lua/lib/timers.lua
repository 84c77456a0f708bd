-- Timers are named `<letter>|<argument>`; fire[letter](argument) runs when one is due.
-- A chunked job is a timer that is due at once and sets itself again while work remains.
--
-- timers    sorted set: what wakes or starts something
-- expiries  sorted set: what only cleans up
local earliest

-- Asks a worker to look at the timers at this moment.
function timers.notice(at)
  if not earliest or at < earliest then earliest = at end
end

function timers.set(name, at)
  call('ZADD', P .. 'timers', at, name)
  timers.notice(at)
end

function timers.job(name)
  timers.set(name, clock.now)
end

function timers.clear(name)
  call('ZREM', P .. 'timers', name)
end

function timers.expire(name, at)
  call('ZADD', P .. 'expiries', at == '+inf' and at or digits[math.ceil(at)], name)
end

function timers.keep(name)
  call('ZREM', P .. 'expiries', name)
end

-- A caller's id is remembered as an expiry that does nothing but go away.
function timers.seen(scope, id)
  local expires = id and call('ZSCORE', P .. 'expiries', 'd|' .. pair(scope, id))
  return expires and tonumber(expires) > clock.now
end

function timers.remember(scope, id)
  if id then timers.expire('d|' .. pair(scope, id), config.dedupe and clock.now + config.dedupe or '+inf') end
end

-- Other tidying shares the letter, so that a worker of format 1 passes over it.
function fire.d(name)
  if name:find('^removed:') then return lifecycle.trim_removed(name) end
  local stamp, cursor = name:match('^recipients:(' .. ('%d'):rep(16) .. ')(%d+)$')
  if stamp then events.sweep(stamp, cursor) end
end

local function fire_due(key)
  while work.left > 0 do
    local head = call('ZRANGE', key, 0, 0, 'WITHSCORES')
    local name, at = head[1], tonumber(head[2] or 0)
    if not name or at > clock.exact then return name and at end
    call('ZREM', key, name)
    local ok, problem = pcall(fire[name:sub(1, 1)], name:sub(3))
    work.left = work.left - 1
    if not ok then
      -- One broken timer must not hold up the others, nor be forgotten.
      redis.log(redis.LOG_WARNING, 'rdurable: a timer failed: ' .. tostring(problem))
      call('ZADD', key, clock.now + 60000, name)
    end
  end
  return clock.now
end

-- Fires what is due, as far as the allowance goes.
function ops.tick()
  for _, key in ipairs({ 'timers', 'expiries' }) do
    local at = fire_due(P .. key)
    if at then timers.notice(at) end
    work.left = math.max(work.left, 20)
  end
  ready.stir()
end

-- A worker hears of its own timers in the reply. Those of other senders are announced to all workers,
-- unless they are so far off that a regular tick will find them.
function timers.flush()
  local delay = earliest and earliest - clock.exact
  if not delay or delay > 60000 then return end
  delay = string.format('%.3f', math.max(delay, 0))
  if not config.worker then call('SPUBLISH', P .. 'clock', delay) end
  return delay
end
