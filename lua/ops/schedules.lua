-- Schedules. Lua knows no calendar, so a worker plans each schedule's next few ticks. A timer takes them
-- one by one and asks for a fresh plan; a tick therefore starts its run even if that worker has died.
--
-- schedules  hash: workflow -> {rule, ticks: [[moment, run id], ...], after (no tick up to here will fire),
--            paused, last (run id), since (when its runs last began to follow each other without a gap)}
-- Message    ["schedule", workflow, rule, the moment to plan from, how many ticks]
local AHEAD, RETRY = 8, 1000

local function load(name)
  local text = call('HGET', P .. 'schedules', name)
  return text and decode(text)
end

local function need(name)
  return load(name) or refuse('RunStateError', 'workflow "' .. name
    .. '" has no schedule. `rdurable schedules` lists those that workers have registered.')
end

local function save(name, s)
  call('HSET', P .. 'schedules', name, encode(s))
end

local function same_times(rule, other)
  return rule.expression == other.expression and rule.tz == other.tz
end

-- A connected worker that has the workflow.
local function planner(name)
  local members = call('ZRANGE', P .. 'serving:' .. name, 0, -1)
  for i = 1, #members do
    local id = members[(i + clock.now) % #members + 1]:match('|(.*)$')
    if workers.get(id) and workers.listening(id) then return id end
  end
end

local function start(name, s, id, tick)
  if runs.get(id) then return end
  lifecycle.create({ id = id, workflow = name, scheduled = tick }, 'null')
  if tick > s.since then s.since = clock.now end
  s.last = id
end

-- Starts or skips the ticks that are due. Returns true if one must wait for the last run to end: ticks
-- that an outage held back did not come while a run was unfinished, so "skip" runs them in turn.
local function take_due(name, s)
  while s.ticks[1] and s.ticks[1][1] <= clock.now do
    local tick, id = unpack(s.ticks[1])
    local last = s.rule.overlap == 'skip' and s.last and runs.get(s.last)
    local overlaps = last and (not last.ended or tick > s.since and last.updated > tick)
    if clock.now - tick <= s.rule.catch_up then
      if overlaps and tick <= s.since then return true end
      if not overlaps then start(name, s, id, tick) end
    end
    s.after, work.left = tick, work.left - 1
    table.remove(s.ticks, 1)
  end
end

-- Also set off by the end of a scheduled run.
function fire.k(name)
  local s = load(name)
  if not s or s.paused then return end
  local worker = planner(name)
  -- With nobody to execute them, ticks are held back as in any outage.
  if not worker then return timers.set('k|' .. name, clock.now + RETRY) end
  local waiting = take_due(name, s)
  save(name, s)
  if waiting then return timers.clear('k|' .. name) end
  if #s.ticks < AHEAD then
    local from = math.max(s.after, clock.now - s.rule.catch_up - 1)
    workers.tell(worker, encode({ 'schedule', name, s.rule, from, AHEAD }))
  end
  timers.set('k|' .. name, s.ticks[1] and s.ticks[1][1] or clock.now + RETRY)
end

-- A plan may come late or twice, so it counts only under the same rule, and only for ticks not yet taken.
function ops.plan(name, rule, ticks)
  local s = load(name)
  if not s or s.paused or not same_times(s.rule, rule) then return end
  while ticks[1] and ticks[1][1] <= s.after do table.remove(ticks, 1) end
  if not ticks[1] then return end
  s.ticks = ticks
  save(name, s)
  timers.set('k|' .. name, ticks[1][1])
end

function registry.changed(name, new, old)
  local rule = new and new.schedule
  if rule then
    local s = load(name) or { since = 0 }
    if not (s.rule and same_times(s.rule, rule)) then s.after, s.ticks = clock.now, {} end
    s.rule = rule
    save(name, s)
    fire.k(name)
  elseif old and old.schedule then
    call('HDEL', P .. 'schedules', name)
    timers.clear('k|' .. name)
  end
end

-- Returns [now, {workflow: schedule}].
function ops.schedules()
  local rows, found = call('HGETALL', P .. 'schedules'), {}
  for i = 1, #rows, 2 do found[rows[i]] = decode(rows[i + 1]) end
  return { clock.now, found }
end

-- Pauses or resumes. The ticks of a pause are not made up for.
function ops.pause_schedule(name, paused)
  local s = need(name)
  if (s.paused or false) == paused then return end
  s.paused, s.after, s.ticks = paused or nil, math.max(s.after, clock.now), {}
  save(name, s)
  timers.clear('k|' .. name)
  fire.k(name)
end

-- Starts a run as if this moment were a tick, and returns its id.
function ops.trigger_schedule(name)
  local s = need(name)
  local last = s.rule.overlap == 'skip' and s.last and runs.get(s.last)
  if last and not last.ended then
    refuse('RunStateError', 'run "' .. last.id .. '" has not ended, and the schedule of "' .. name
      .. '" allows no overlap. Wait for it or cancel it, or use `rdurable start`.')
  end
  start(name, s, name .. '-' .. clock.stamp(), clock.now)
  save(name, s)
  return s.last
end
