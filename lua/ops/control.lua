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

-- Ends one open wait by hand. `kind`, if given, is the kind that it must be.
function ops.answer(id, generation, name, payload, kind)
  local r = runs.need_live(id)
  local e = (not generation or generation == r.generation) and journal.get(r, name)
  if not e or e.status == 'CUT' or kind and e.kind ~= kind then
    refuse('WaitNotFoundError', 'run "' .. id .. '" has no ' .. (kind or 'wait') .. ' named "' .. name
      .. '". `rdurable show` lists what it waits for.')
  end
  if not e.open or e.due or e.wake and e.wake <= clock.exact and e.kind ~= 'sleep' and e.kind ~= 'step' then
    refuse('RunStateError', '"' .. name .. '" of run "' .. id .. '" is already decided.')
  end
  if e.kind == 'step' then return waits.release_step(r, e) end
  waits.settle(r, e, 'COMPLETED', e.kind ~= 'sleep' and payload or nil)
end

-- Returns the status and the outcome of an ended run; otherwise has `client` told when there is one.
function ops.result(id, client)
  local r = runs.need(id)
  if r.ended then return { id, r.ended, runs.outcome(r) } end
  runs.watch(r, client)
end

-- An entity's reply to a client, once.
function ops.reply(key)
  return (signals.take('a|' .. key))
end

local function cut_entry(r, e, cut)
  local spared = r.spare and e.status == 'COMPLETED' and e.name:sub(1, #r.spare) == r.spare
  local discarded = journal.FINAL[e.status] and e.n >= cut and not spared
    or e.kind == 'start' and e.status == 'COMPLETED' and children.orphaned(e.about)
  local child = e.kind == 'child' or e.kind == 'start'
  local afresh = child or e.kind == 'sleep' and e.name:find('^timer#')
  if not discarded and not (afresh and e.status == 'CANCELLED') then return end
  -- What had its effect must not be mistaken for the new attempt, so it gets a new key or id.
  local redo = (child or e.status == 'COMPLETED') and (e.redo or 0) + 1 or e.redo
  call('HSET', journal.key(r), e.name, encode({ name = e.name, kind = e.kind, status = 'CUT', redo = redo }))
  if e.origin and e.kind ~= 'entity' then waits.give_back(e) end
end

-- Cuts the journal a page at a time, and reopens the run after the last. Returns the cursor to send
-- next, or false when done. The run stays ended meanwhile, so a caller that dies leaves it retryable.
function ops.retry(id, from_step, cursor)
  local r = runs.need(id)
  if r.ended ~= 'failed' and r.ended ~= 'cancelled' then
    refuse('RunStateError', 'run "' .. id .. '" is ' .. runs.status(r) .. '; only a failed or cancelled run can be retried.')
  end
  if from_step and cursor == '0' then
    local e = journal.get(r, from_step)
    if not e then
      refuse('WaitNotFoundError', 'run "' .. id .. '" has no step named "' .. from_step .. '". `rdurable show` lists them.')
    end
    if journal.FINAL[e.status] then
      if r.children and not r.cut then children.cancel_all(r) end -- an engine failure left them running
      r.cut, r.spare = math.min(e.n, r.cut or e.n), nil
    end
  end
  runs.touch(r)
  waits.close(r, r.generation)
  if call('EXISTS', waits.key(r)) == 1 then return '0' end
  if r.cut then
    local page = call('HSCAN', journal.key(r), cursor, 'COUNT', 200)
    for i = 2, #page[2], 2 do cut_entry(r, decode(page[2][i]), r.cut) end
    if page[1] ~= '0' then return page[1] end
    -- The code that led to the cut counts as new, so raising there again is a failure, not a bad deploy.
    r.seen = r.seen and r.cut > 1 and math.min(r.seen, r.cut - 2) or nil
    r.cancel = nil
  end
  r.ended, r.cut, r.spare, r.orphaned, r.passes = nil, nil, nil, nil, math.min(r.passes, 1)
  r.taken = r.seq -- the signals that are still in the journal were all read
  r.retried = math.max(clock.now, (r.retried or 0) + 1) -- gives the run a new span in traces
  call('HDEL', P .. 'data:' .. id, 'error')
  timers.keep('r|' .. id)
  if not r.detached and children.wanted(r) then call('SADD', P .. 'attached:' .. r.parent, id) end
  lifecycle.resume(r)
  return false
end
