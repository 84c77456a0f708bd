-- Concurrency and rate limits on steps. A step queues as any other waiter does.
--
-- limit:<key>   hash: the rule, and `used`, the places taken
-- grants:<key>  list of the times of the attempts in the current rate window
-- holds:<id>    set of a run's steps that hold a place
local FEW = 8 -- what is done even with no allowance left, to spare the usual case a job
local stirred = {}

function limits.request(r, e, key, rule)
  e.token = 'l|' .. key
  call('HSET', P .. 'limit:' .. key, 'rule', encode(rule))
  waits.open(r, e)
  stirred[key] = true
end

function limits.release(r, e, generation)
  call('HINCRBY', P .. 'limit:' .. e.held, 'used', -1)
  -- By now the name may be that of a later generation's step.
  if not generation or tonumber(generation) == r.generation then call('SREM', P .. 'holds:' .. r.id, e.name) end
  stirred[e.held], e.held = true, nil
end

-- Frees the places of a run that has stopped executing. Its steps queue again if they go on.
function limits.release_all(r)
  local freed = 0
  while freed < FEW or work.left > 0 do
    local name = call('SPOP', P .. 'holds:' .. r.id)
    if not name then
      r.holds = nil
      return
    end
    local e = journal.get(r, name)
    if e and e.held then
      limits.release(r, e)
      journal.put(r, e)
    end
    freed, work.left = freed + 1, work.left - 1
  end
  timers.job('l||' .. r.id) -- no limit's key starts with a bar
end

-- A run that has been claimed again keeps the places that are left, and frees them as its steps end.
local function release_rest(id)
  local r = runs.get(id)
  if not r then return call('UNLINK', P .. 'holds:' .. id) end
  if r.owner then return end
  limits.release_all(r)
  runs.touch(r)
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
  if key:sub(1, 1) == '|' then release_rest(key:sub(2)) else grant(key) end
end

-- Removes a limit that nothing has used for a whole window.
function fire.u(key)
  if call('HINCRBY', P .. 'limit:' .. key, 'used', 0) > 0 or call('EXISTS', P .. 'waiters:l|' .. key) == 1 then return end
  call('UNLINK', P .. 'limit:' .. key, P .. 'grants:' .. key)
end

function limits.flush()
  local granted = 0
  for key in pairs(stirred) do
    stirred[key] = nil
    if granted < FEW then work.left = math.max(work.left, 4) end
    if work.left > 0 then grant(key) else timers.job('l|' .. key) end
    granted, work.left = granted + 1, work.left - 0.5
  end
end
