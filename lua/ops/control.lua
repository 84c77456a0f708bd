-- Operations that steer a run. They work on a full Redis.

function ops.cancel(id, reason, force)
  lifecycle.cancel(runs.need_live(id), reason, force)
end

function ops.pause(id)
  local run = runs.need_live(id)
  if run.paused then refuse('RunStateError', 'run "' .. id .. '" is already paused (' .. run.paused .. ').') end
  lifecycle.pause(run, 'manual-pause')
end

function ops.resume(id)
  local run = runs.need_live(id)
  if not run.paused then refuse('RunStateError', 'run "' .. id .. '" is not paused, so there is nothing to resume.') end
  lifecycle.resume(run)
end

-- Returns false if it must be sent again to finish. With `alone` the archive keeps the earlier runs of the id.
function ops.delete(id, alone)
  local run = runs.need(id)
  if not run.ended then refuse('RunStateError', 'run "' .. id .. '" has not ended. Cancel it first.') end
  if children.wanted(run) then
    refuse(
      'RunStateError',
      'run "'
        .. run.parent
        .. '" may still ask for the result of its child "'
        .. id
        .. '". Delete the child once its parent has ended.'
    )
  end
  if not lifecycle.purge(run) then return false end
  if stamped.archive then archive.run_deleted(run, alone) end
  return true
end

-- Returns the status and the outcome of an ended run; otherwise has `client` told when there is one,
-- and returns the run's incarnation, which later calls pass so as to stay with this run.
function ops.result(id, client, incarnation)
  local run = runs.awaited(id, incarnation)
  if run.ended then return { id, run.ended, runs.outcome(run) } end
  if client then runs.watch(run, client) end
  return run.incarnation
end

-- An entity's reply to a client. It stays until the client has it, as an outage can lose this answer.
function ops.reply(key)
  local item = call('LINDEX', keys.signals .. 'a|' .. key, '0')
  if item then return call('HGET', keys.perishable, item:sub(1, 16)) end
end

function ops.forget_reply(key)
  signals.pop('a|' .. key)
end
