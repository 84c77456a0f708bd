-- Ending one open wait by hand. A `wait` is an entry's name, or its id (lib/wait_ids.lua).
local HOW = {
  approved = 'it was approved',
  rejected = 'it was rejected',
  answered = 'it was answered',
  withdrawn = 'it was withdrawn',
  over = 'it is over',
  ['timed out'] = 'it timed out',
}

local function refuse_closed(run, name, ending)
  local message = '"' .. name .. '" of run "' .. run.id .. '" '
  if ending then
    message = message .. 'is already decided: ' .. HOW[ending.how] .. (ending.by and ' by ' .. ending.by or '') .. '.'
  else
    message = message
      .. 'is no longer open under that id, and how it ended is not on record. '
      .. 'The run may have been retried, continued as new or deleted since.'
  end
  if run.ended then refuse('RunClosedError', message .. ' The run has already ended (' .. run.ended .. ').') end
  local later = journal.get(run, name)
  if later and waits.answerable(run, later) then
    message = message .. ' The run now has another wait of that name. Look at what it asks before you answer it.'
  end
  refuse('RunStateError', message)
end

-- The entry of a wait that can be answered now. `kind`, if given, is the kind that it must be.
function ops.open_wait(id, generation, wait, kind)
  local run = runs.need(id)
  local entry, name = journal.get(run, wait), waits.parse_id(wait)
  if name and not entry then -- a name that only looks like an id is still a name
    local ending
    entry, ending = waits.by_id(run, wait)
    if not entry then refuse_closed(run, name, ending) end
  else
    runs.need_live(id)
    entry = (not generation or generation == run.generation) and entry
  end
  if not entry or entry.status == 'CUT' or kind and entry.kind ~= kind then
    refuse(
      'WaitNotFoundError',
      'run "'
        .. id
        .. '" has no '
        .. (kind or 'wait')
        .. ' named "'
        .. wait
        .. '". `rdurable show` lists what it waits for.'
    )
  end
  if not waits.answerable(run, entry) then refuse_closed(run, entry.name, waits.ending(run, entry)) end
  return entry
end

function ops.answer(id, generation, wait, payload, kind)
  local entry, run = ops.open_wait(id, generation, wait, kind), runs.get(id)
  if entry.remote then remote.withdraw(run, entry) end
  if entry.kind == 'step' then return waits.release_step(run, entry) end
  entry.by_hand = entry.expects and entry.kind ~= 'approval' or nil
  waits.settle(run, entry, 'COMPLETED', entry.kind ~= 'sleep' and payload or nil)
end

-- What became of the wait with this id: {open}, or else {ending, output} as far as they are on record.
function ops.wait_fate(id, wait)
  local run = runs.need(id)
  local name, generation = waits.parse_id(wait)
  if not name then refuse('WaitNotFoundError', '"' .. wait .. '" is not the id of a wait.') end
  local open, ending = waits.by_id(run, wait)
  local entry = ending and journal.get(run, name, generation)
  local decided = entry and entry.kind == 'approval' and waits.id(run, entry, generation) == wait
  return { open = open ~= nil, ending = ending, output = decided and entry.output or nil }
end

-- Up to `count` of the longest-waiting approvals that were opened after the stamp `after`, as far as the
-- allowance goes: [[[run id, workflow, entry, wait id], ...], the stamp to go on from, or false at the end].
function ops.pending_approvals(after, count)
  local rows = call(
    'ZRANGE',
    keys.waiters .. 'p|',
    '(' .. after,
    '+inf',
    'BYSCORE',
    'LIMIT',
    '0',
    digits[math.min(count, 100)],
    'WITHSCORES'
  )
  local found, last = {}, false
  for i = 1, #rows, 2 do
    local id, name = unpair(rows[i]:match('|(.*)'))
    local run = runs.get(id)
    local entry = run and not run.ended and journal.get(run, name)
    if entry and entry.open then found[#found + 1] = { id, run.workflow, entry, waits.id(run, entry) } end
    last = digits[tonumber(rows[i + 1])]
    spend_bytes(entry and entry.message and #entry.message or 0)
    if work.left <= 0 then break end
  end
  return { found, last }
end

-- What an approval link is for: {run, workflow, name, message, id (if it can be decided now), ending, output}.
-- With `shown`, the id that a page of this link was drawn for, it describes that wait, even if a later one has its name.
function ops.link(secret, shown)
  local link = minted.find(secret)
  local run = link and link.approval and runs.get(link.run)
  if not run then refuse('WaitNotFoundError', 'that approval link does not exist, or has expired.') end
  local found = { run = run.id, workflow = run.workflow, name = link.approval }
  local entry = journal.get(run, link.approval, link.generation)
  local id = entry
    and entry.status ~= 'CUT'
    and minted.leads_to(secret, link, run, entry)
    and waits.id(run, entry, link.generation)
  if id and (not shown or shown == id) then
    found.message, found.output = entry.message or entry.label, entry.output
    if link.generation == run.generation and waits.answerable(run, entry) then
      found.id = id
    else
      found.ending = waits.ending(run, entry, link.generation)
    end
  elseif link.closed and (not shown or shown == link.closed.id) then
    found.message, found.ending = link.message, link.closed
  end
  return found
end
