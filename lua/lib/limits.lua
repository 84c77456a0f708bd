-- Concurrency and rate limits on steps: taking and freeing slots. limit_lines.lua decides whose turn it is.
--
-- limits        set of the keys of the limits that are in use
-- limit:<key>   hash: the rule, and `used`, the slots taken
-- grants:<key>  list of the times of the attempts in the current rate window
-- holds:<id>    set of a run's steps that hold slots
--
-- A step needs one limit, named by its key, or a stack of them (limit_stacks.lua). While it waits, its entry's
-- `token` is `l|<need>`, and while it has the slots its `held` is the need.
local FEW = 8 -- this many are freed even with no allowance left, so that the usual case needs no job
local known = {} -- the limits that this batch has read

function limits.is_stack(need)
  return need:sub(1, 1) == '['
end

function limits.keys_of(need)
  return limits.is_stack(need) and decode(need) or { need }
end

local function read(key)
  if not known[key] then
    local state = call('HMGET', keys.limit .. key, 'rule', 'used')
    known[key] = { rule = state[1] and decode(state[1]) or {}, used = tonumber(state[2] or 0) }
  end
  return known[key]
end

function limits.is_taken(key)
  local limit = read(key)
  return limit.rule.concurrency ~= nil and limit.used >= limit.rule.concurrency
end

-- Whether a step would have to wait for this limit. If only for its rate, the limit is served when that allows.
function limits.blocks(key)
  if limits.is_taken(key) then return true end
  local rule = read(key).rule
  local oldest = rule.count and call('LINDEX', keys.grants .. key, -rule.count)
  if not oldest or oldest + rule.period <= clock.exact then return false end
  timers.set(TIMER.serve_limit .. key, oldest + rule.period)
  return true
end

-- Queues the step. `wanted` lists its limits as [key, rule], the most widely shared first.
function limits.request(run, entry, wanted)
  local list = {}
  for i, limit in ipairs(wanted) do
    list[i], known[limit[1]] = limit[1], nil
    call('HSET', keys.limit .. limit[1], 'rule', encode(limit[2]))
    limits.stir(limit[1])
  end
  call('SADD', keys.limits, unpack(list))
  if #list > 1 and not stamped.upgraded then format.upgrade() end
  if entry.token then waits.detach(run, entry) end
  entry.token = 'l|' .. (#list > 1 and encode(list) or list[1])
  waits.open(run, entry)
end

-- Gives the step a slot under each of its limits, which all have room.
function limits.take(run, entry, need)
  entry.held, run.holds = need, true
  call('SADD', keys.holds .. run.id, entry.name)
  for _, key in ipairs(limits.keys_of(need)) do
    local limit = read(key)
    local count = limit.rule.count
    limit.used = call('HINCRBY', keys.limit .. key, 'used', 1)
    if count and call('RPUSH', keys.grants .. key, clock.exact) > count then
      call('LTRIM', keys.grants .. key, -count, -1)
    end
  end
end

function limits.release(run, entry, generation)
  if entry.home and not generation then remote.withdraw(run, entry) end
  for i, key in ipairs(entry.home and {} or limits.keys_of(entry.held)) do
    call('HINCRBY', keys.limit .. key, 'used', -1)
    known[key] = nil
    limits.stir(key, i > 1)
  end
  -- By now the name may be that of a later generation's step.
  if not generation or tonumber(generation) == run.generation then call('SREM', keys.holds .. run.id, entry.name) end
  entry.held = nil
end

-- Frees the slots of a run that has stopped executing. Its steps queue again if they go on.
function limits.release_all(run)
  local freed = 0
  while freed < FEW or work.left > 0 do
    local name = call('SPOP', keys.holds .. run.id)
    if not name then
      run.holds = nil
      return
    end
    local entry = journal.get(run, name)
    if entry and entry.held then
      limits.release(run, entry)
      journal.put(run, entry)
    end
    freed = freed + 1
    work.left = work.left - 1
  end
  timers.job(TIMER.serve_limit .. '|' .. run.id) -- no limit's key starts with a bar
end

-- A run that has been claimed again keeps the slots that are left, and frees them as its steps end.
local function release_rest(id)
  local run = runs.get(id)
  if not run then return call('UNLINK', keys.holds .. id) end
  if run.owner then return end
  limits.release_all(run)
  runs.touch(run)
end

function fire.serve_limit(key)
  if key:sub(1, 1) == '|' then return release_rest(key:sub(2)) end
  limits.stir(key)
  limits.serve()
end

function limits.remove_when_unused(key)
  timers.expire(TIMER.remove_limit .. key, clock.now + (read(key).rule.period or 0) + 1)
end

local function unlist(key)
  call('SREM', keys.limits, key)
  fairness.forget(limits.line(key))
end

-- Removes a limit that nothing has used for a whole window.
function fire.remove_limit(key)
  local state = call('HMGET', keys.limit .. key, 'used', 'stacked')
  if tonumber(state[1] or 0) > 0 or tonumber(state[2] or 0) > 0 or limits.first(key) then return end
  call('UNLINK', keys.limit .. key, keys.grants .. key)
  known[key] = nil
  unlist(key)
  -- A release of format 1 removes limits without doing that.
  for _, other in ipairs(call('SRANDMEMBER', keys.limits, '2')) do
    if call('EXISTS', keys.limit .. other) == 0 then unlist(other) end
  end
end
