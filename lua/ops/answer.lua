-- Ending one open wait by hand. A `wait` is an entry's name, or its id (lib/askings.lua).
local HOW = { approved = 'it was approved', rejected = 'it was rejected', answered = 'it was answered',
  withdrawn = 'it was withdrawn', over = 'it is over', ['timed out'] = 'it timed out' }

local function refuse_closed(r, name, ending)
  local message = '"' .. name .. '" of run "' .. r.id .. '" '
  if ending then
    message = message .. 'is already decided: ' .. HOW[ending.how] .. (ending.by and ' by ' .. ending.by or '') .. '.'
  else
    message = message .. 'is no longer open under that id, and how it ended is not on record. '
      .. 'The run may have been retried, continued as new or deleted since.'
  end
  if r.ended then refuse('RunClosedError', message .. ' The run has already ended (' .. r.ended .. ').') end
  local later = journal.get(r, name)
  if later and waits.answerable(r, later) then
    message = message .. ' The run now has another wait of that name. Look at what it asks before you answer it.'
  end
  refuse('RunStateError', message)
end

-- The entry of a wait that can be answered now. `kind`, if given, is the kind that it must be.
function ops.open_wait(id, generation, wait, kind)
  local r = runs.need(id)
  local e, name = journal.get(r, wait), waits.parse_id(wait)
  if name and not e then -- a name that only looks like an id is still a name
    local ending
    e, ending = waits.by_id(r, wait)
    if not e then refuse_closed(r, name, ending) end
  else
    runs.need_live(id)
    e = (not generation or generation == r.generation) and e
  end
  if not e or e.status == 'CUT' or kind and e.kind ~= kind then
    refuse('WaitNotFoundError', 'run "' .. id .. '" has no ' .. (kind or 'wait') .. ' named "' .. wait
      .. '". `rdurable show` lists what it waits for.')
  end
  if not waits.answerable(r, e) then refuse_closed(r, e.name, waits.ending(r, e)) end
  return e
end

function ops.answer(id, generation, wait, payload, kind)
  local e, r = ops.open_wait(id, generation, wait, kind), runs.get(id)
  if e.kind == 'step' then return waits.release_step(r, e) end
  waits.settle(r, e, 'COMPLETED', e.kind ~= 'sleep' and payload or nil)
end

-- Up to `count` of the longest-waiting approvals that were opened after the stamp `after`, as far as the
-- allowance goes: [[[run id, workflow, entry, wait id], ...], the stamp to go on from, or false at the end].
function ops.pending_approvals(after, count)
  local rows = call('ZRANGE', P .. 'waiters:p|', '(' .. after, '+inf', 'BYSCORE', 'LIMIT', '0', digits[math.min(count, 100)],
    'WITHSCORES')
  local found, last = {}, false
  for i = 1, #rows, 2 do
    local id, name = unpair(rows[i]:match('|(.*)'))
    local r = runs.get(id)
    local e = r and not r.ended and journal.get(r, name)
    if e and e.open then found[#found + 1] = { id, r.workflow, e, waits.id(r, e) } end
    last = digits[tonumber(rows[i + 1])]
    spend_bytes(e and e.message and #e.message or 0)
    if work.left <= 0 then break end
  end
  return { found, last }
end

-- What an approval link is for: {run, workflow, name, message, id (if it can be decided now), ending, output}.
-- With `shown`, the id that a page of this link was drawn for, it is about that asking.
function ops.link(secret, shown)
  local hook = hooks.find(secret)
  local r = hook and hook.approval and runs.get(hook.run)
  if not r then refuse('WaitNotFoundError', 'that approval link does not exist, or has expired.') end
  local found = { run = r.id, workflow = r.workflow, name = hook.approval }
  local e = journal.get(r, hook.approval, hook.generation)
  local id = e and e.status ~= 'CUT' and hooks.leads_to(secret, hook, r, e) and waits.id(r, e, hook.generation)
  if id and (not shown or shown == id) then
    found.message, found.output = e.message or e.label, e.output
    if hook.generation == r.generation and waits.answerable(r, e) then
      found.id = id
    else
      found.ending = waits.ending(r, e, hook.generation)
    end
  elseif hook.closed and (not shown or shown == hook.closed.id) then
    found.message, found.ending = hook.message, hook.closed
  end
  return found
end
