-- Reopens a failed or cancelled run.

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
