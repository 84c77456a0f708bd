-- Operations that steer a run. They work on a full Redis.

function ops.cancel(id, reason, force)
  lifecycle.cancel(runs.need_live(id), reason, force)
end

function ops.pause(id)
  local r = runs.need_live(id)
  if r.paused then refuse('RunStateError', 'run "' .. id .. '" is already paused (' .. r.paused .. ').') end
  lifecycle.pause(r, 'manual-pause')
end

function ops.resume(id)
  local r = runs.need_live(id)
  if not r.paused then refuse('RunStateError', 'run "' .. id .. '" is not paused, so there is nothing to resume.') end
  lifecycle.resume(r)
end

-- Returns false if it must be sent again to finish.
function ops.delete(id)
  local r = runs.need(id)
  if not r.ended then refuse('RunStateError', 'run "' .. id .. '" has not ended. Cancel it first.') end
  if children.wanted(r) then
    refuse('RunStateError', 'run "' .. r.parent .. '" may still ask for the result of its child "' .. id
      .. '". Delete the child once its parent has ended.')
  end
  return lifecycle.purge(r)
end

-- Returns the status and the outcome of an ended run; otherwise has `client` told when there is one.
function ops.result(id, client)
  local r = runs.need(id)
  if r.ended then return { id, r.ended, runs.outcome(r) } end
  if client then runs.watch(r, client) end
end

-- An entity's reply to a client. It stays until the client has it, as an outage can lose this answer.
function ops.reply(key)
  local item = call('LINDEX', P .. 'signals:a|' .. key, '0')
  if item then return call('HGET', P .. 'perishable', item:sub(1, 16)) end
end

function ops.forget_reply(key)
  signals.pop('a|' .. key)
end
