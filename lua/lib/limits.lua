-- Concurrency and rate limits on steps. A step queues as any other waiter does.
--
-- limit:<key>   hash: the rule, and `used`, the places taken
-- grants:<key>  list of the times of the attempts in the current rate window
-- holds:<id>    set of a run's steps that hold a place
local stirred = {}

function limits.request(r, e, key, rule)
  e.token = 'l|' .. key
  call('HSET', P .. 'limit:' .. key, 'rule', encode(rule))
  waits.open(r, e)
  stirred[key] = true
end

function limits.release(r, e)
  call('HINCRBY', P .. 'limit:' .. e.held, 'used', -1)
  call('SREM', P .. 'holds:' .. r.id, e.name)
  stirred[e.held], e.held = true, nil
end

-- Frees the places of a run that has stopped executing. Its steps queue again if they go on.
function limits.release_all(r)
  r.holds = nil
  for _, name in ipairs(call('SPOP', P .. 'holds:' .. r.id, 1e9)) do
    local e = journal.get(r, name)
    if e and e.held then
      limits.release(r, e)
      journal.put(r, e)
    end
  end
end

-- When the window next has room; nil if it has now.
local function full_until(key, rule)
  if not rule.count then return end
  local oldest = call('LINDEX', P .. 'grants:' .. key, -rule.count)
  return oldest and oldest + rule.period > clock.exact and oldest + rule.period or nil
end

local function grant(key)
  local state = call('HMGET', P .. 'limit:' .. key, 'rule', 'used')
  if not state[1] then return end
  local rule, used = decode(state[1]), tonumber(state[2] or 0)
  timers.expire('u|' .. key, clock.now + (rule.period or 0) + 1)
  while not rule.concurrency or used < rule.concurrency do
    local r, e, unfinished = waits.next('l|' .. key, clock.exact)
    if unfinished then return timers.job('l|' .. key) end
    if not e then break end
    local later = full_until(key, rule)
    if later then return timers.set('l|' .. key, later) end
    -- A run that cannot execute would sit on the place, so it only leaves the queue.
    if not r.paused and (r.owner or call('ZCOUNT', P .. 'serving:' .. r.workflow, r.version, r.version) > 0) then
      e.held, r.holds, used = key, true, call('HINCRBY', P .. 'limit:' .. key, 'used', 1)
      call('SADD', P .. 'holds:' .. r.id, e.name)
      if rule.count and call('RPUSH', P .. 'grants:' .. key, clock.exact) > rule.count then
        call('LTRIM', P .. 'grants:' .. key, -rule.count, -1)
      end
    end
    waits.release_step(r, e)
    work.left = work.left - 1
  end
end

function fire.l(key)
  stirred[key] = true
end

-- Removes a limit that nothing has used for a whole window.
function fire.u(key)
  if call('HINCRBY', P .. 'limit:' .. key, 'used', 0) > 0 or call('EXISTS', P .. 'waiters:l|' .. key) == 1 then return end
  call('UNLINK', P .. 'limit:' .. key, P .. 'grants:' .. key)
end

function limits.flush()
  for key in pairs(stirred) do
    stirred[key], work.left = nil, math.max(work.left, 4)
    grant(key)
  end
end
