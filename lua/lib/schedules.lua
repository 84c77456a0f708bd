-- Schedules. Lua knows no calendar, so a worker plans each schedule's next few ticks. A timer takes them
-- one by one and asks for a fresh plan; a tick therefore starts its run even if that worker has died.
--
-- schedules  hash: workflow -> {rule, ticks: [[moment, run id], ...], after (no tick up to here will fire),
--            paused, last (run id), since (when its runs last began to follow each other without a gap),
--            last_elsewhere (what is known of that run, if it lives in another partition, and the latest
--            tick that was `skipped` for it)}
-- Message    ["schedule", workflow, rule, the moment to plan from, how many ticks]
local AHEAD, RETRY = 8, 1000

function schedules.load(name)
  local text = call('HGET', keys.schedules, name)
  return text and decode(text)
end

function schedules.save(name, schedule)
  call('HSET', keys.schedules, name, encode(schedule))
end

function schedules.same_times(rule, other)
  return rule.expression == other.expression and rule.tz == other.tz
end

-- A connected worker that has the workflow.
local function planner(name)
  local members = call('ZRANGE', keys.serving .. name, 0, -1)
  for i = 1, #members do
    local id = members[(i + clock.now) % #members + 1]:match('|(.*)$')
    if workers.get(id) and workers.listening(id) then return id end
  end
end

function schedules.start(name, schedule, id, tick)
  local is_elsewhere = config.partitions and outbox.home_elsewhere(id)
  if not is_elsewhere and runs.get(id) then return end
  remote.start({ id = id, workflow = name, scheduled = tick }, 'null')
  schedule.last_elsewhere = is_elsewhere and { id = id } or nil
  if tick > schedule.since then schedule.since = clock.now end
  schedule.last = id
end

-- The last run, or its `id`, `ended` and `updated`, if the next tick must not overlap it.
function schedules.not_to_overlap(schedule)
  return schedule.rule.overlap == 'skip' and schedule.last and (schedule.last_elsewhere or runs.get(schedule.last))
end

-- Lets a schedule know that one of its runs has ended, or has been reopened.
function schedules.tell_of(run)
  local home = config.partitions and outbox.home_elsewhere(run.workflow)
  if not home then return timers.job(TIMER.take_ticks .. run.workflow) end
  outbox.post(home, 'scheduled_run', run.workflow, { id = run.id, ended = run.ended, updated = clock.now })
end

function schedules.note_last(name, state)
  local schedule = schedules.load(name)
  if not schedule or schedule.last ~= state.id then return end
  -- If only the news was late, the tick did not overlap the run after all.
  local skipped = schedule.last_elsewhere and schedule.last_elsewhere.skipped
  if skipped and skipped[1] == schedule.after and state.ended and state.updated <= skipped[1] then
    table.insert(schedule.ticks, 1, skipped)
    schedule.after = skipped[1] - 1
  end
  schedule.last_elsewhere = state
  schedules.save(name, schedule)
  timers.job(TIMER.take_ticks .. name)
end

-- Starts or skips the ticks that are due. Returns true if one must wait for the last run to end: ticks
-- that an outage held back did not come while a run was unfinished, so "skip" runs them in turn.
local function take_due(name, schedule)
  while schedule.ticks[1] and schedule.ticks[1][1] <= clock.now do
    local tick, id = unpack(schedule.ticks[1])
    local last = schedules.not_to_overlap(schedule)
    local overlaps = last and (not last.ended or tick > schedule.since and last.updated > tick)
    if clock.now - tick <= schedule.rule.catch_up then
      if overlaps and tick <= schedule.since then return true end
      if not overlaps then schedules.start(name, schedule, id, tick) end
      if overlaps and schedule.last_elsewhere then schedule.last_elsewhere.skipped = { tick, id } end
    end
    schedule.after = tick
    work.left = work.left - 1
    table.remove(schedule.ticks, 1)
  end
end

-- Also set off by the end of a scheduled run.
function fire.take_ticks(name)
  local schedule = schedules.load(name)
  if not schedule or schedule.paused then return end
  local worker_id = planner(name)
  -- With nobody to execute them, ticks are held back as in any outage.
  if not worker_id then return timers.set(TIMER.take_ticks .. name, clock.now + RETRY) end
  local waiting = take_due(name, schedule)
  schedules.save(name, schedule)
  if waiting then return timers.clear(TIMER.take_ticks .. name) end
  if #schedule.ticks < AHEAD then
    local from = math.max(schedule.after, clock.now - schedule.rule.catch_up - 1)
    workers.tell(worker_id, encode({ 'schedule', name, schedule.rule, from, AHEAD }))
  end
  timers.set(TIMER.take_ticks .. name, schedule.ticks[1] and schedule.ticks[1][1] or clock.now + RETRY)
end

-- Follows a change of the workflow's definition, which may add, change or remove its schedule.
function schedules.redefine(name, new, old)
  if config.partitions and outbox.home_elsewhere(name) then return end
  local rule = new and new.schedule
  if rule then
    local schedule = schedules.load(name) or { since = 0 }
    if not (schedule.rule and schedules.same_times(schedule.rule, rule)) then
      schedule.after, schedule.ticks = clock.now, {}
    end
    schedule.rule = rule
    schedules.save(name, schedule)
    fire.take_ticks(name)
  elseif old and old.schedule then
    call('HDEL', keys.schedules, name)
    timers.clear(TIMER.take_ticks .. name)
  end
end
