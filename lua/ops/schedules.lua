-- Operations on schedules. lib/schedules.lua says how they are stored and fired.

local function need(name)
  return schedules.load(name)
    or refuse(
      'RunStateError',
      'workflow "' .. name .. '" has no schedule. `rdurable schedules` lists those that workers have registered.'
    )
end

-- A plan may come late or twice, so it counts only under the same rule, and only for ticks not yet taken.
function ops.plan(name, rule, ticks)
  local schedule = schedules.load(name)
  if not schedule or schedule.paused or not schedules.same_times(schedule.rule, rule) then return end
  while ticks[1] and ticks[1][1] <= schedule.after do
    table.remove(ticks, 1)
  end
  if not ticks[1] then return end
  schedule.ticks = ticks
  schedules.save(name, schedule)
  timers.set(TIMER.take_ticks .. name, ticks[1][1])
end

-- Returns [now, {workflow: schedule}].
function ops.schedules()
  local rows, found = call('HGETALL', keys.schedules), {}
  for i = 1, #rows, 2 do
    found[rows[i]] = decode(rows[i + 1])
  end
  return { clock.now, found }
end

-- Pauses or resumes. The ticks of a pause are not made up for.
function ops.pause_schedule(name, paused)
  local schedule = need(name)
  if (schedule.paused or false) == paused then return end
  schedule.paused = paused or nil
  schedule.after = math.max(schedule.after, clock.now)
  schedule.ticks = {}
  schedules.save(name, schedule)
  timers.clear(TIMER.take_ticks .. name)
  fire.take_ticks(name)
end

-- Starts a run as if this moment were a tick, and returns its id.
function ops.trigger_schedule(name)
  local schedule = need(name)
  local last = schedules.not_to_overlap(schedule)
  if last and not last.ended then
    refuse(
      'RunStateError',
      'run "'
        .. last.id
        .. '" has not ended, and the schedule of "'
        .. name
        .. '" allows no overlap. Wait for it or cancel it, or use `rdurable start`.'
    )
  end
  schedules.start(name, schedule, name .. '-' .. clock.stamp(), clock.now)
  schedules.save(name, schedule)
  return schedule.last
end
