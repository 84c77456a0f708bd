-- What becomes of the runs of a worker that has left or died.

-- One run that kills its worker makes every run on that worker a suspect. A worker executes one suspect
-- at a time, which is that run's trial, and only a crash during its own trial can fail a run.
local function crashed(run, on_trial)
  run.crashes = (run.crashes or 0) + 1
  run.suspect = run.crashes >= math.min(2, config.max_crashes - 1) or nil
  if not on_trial or run.crashes < config.max_crashes then return ready.add(run) end
  lifecycle.finish(
    run,
    'failed',
    encode({
      type = 'LimitExceededError',
      message = 'workers died '
        .. run.crashes
        .. ' times while executing run "'
        .. run.id
        .. '" (max_crashes). The likely cause is a step that holds the GIL for longer than the lease, '
        .. 'or one that crashes its process. Give that step executor="process", then retry the run.',
    })
  )
end

-- Takes the runs of a worker that is gone: those with work become ready, and the rest are parked.
function fire.take_over(id)
  timers.drain(keys.owned .. id, TIMER.take_over .. id, function(run_id)
    local run = runs.get(run_id)
    if run and run.owner == id then
      local busy, on_trial = run.busy, run.trial
      owners.release(run)
      if busy then crashed(run, on_trial) end
    end
  end)
end
