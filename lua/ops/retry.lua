-- Reopens a failed or cancelled run, or says what that would repeat.
--
-- The record's `cut` is the number of the first outcome that may have to go. The pass that ended the run
-- also leaves a plan, with a verdict on each entry that is an exception to "completed entries stay, and
-- failed ones go". Without a plan, as after the first release's workers, all goes from the cut on.
--
-- data:<id>  `?<name>`   <claim>|again or <claim>|keep. The claim tells this plan's from an earlier one's.
--            `~<count>`  what a retry superseded, as JSON
local PAGE_ENTRIES, PAGE_BYTES = 200, 1e6

local function data_key(r)
  return P .. 'data:' .. r.id
end

local function verdict_on(r, plan, name)
  local claim, verdict = (call('HGET', data_key(r), '?' .. name) or ''):match('^(%d+)|(.*)$')
  return claim == plan.claim and verdict or nil
end

-- What this retry goes by: `cut`, and either `plan` or `spare`. It writes nothing.
local function scope_of(r, from_step)
  if r.ended ~= 'failed' and r.ended ~= 'cancelled' then
    refuse('RunStateError', 'run "' .. r.id .. '" is ' .. runs.status(r) .. '; only a failed or cancelled run can be retried.')
  end
  local scope, plan = { cut = r.cut, spare = r.spare }, r.plan
  -- The first release retries without removing the plan.
  if plan and plan.cut == r.cut and plan.retried == r.retried then
    scope.plan = { claim = plan.claim, cut = plan.cut, retried = plan.retried, pinned = plan.pinned, from = plan.from }
  elseif r.cut then
    scope.cut = math.min(r.cut, journal.first_undone(r) or r.cut)
  end
  if not from_step then return scope end
  local e = journal.get(r, from_step)
  if not e then
    refuse('WaitNotFoundError', 'run "' .. r.id .. '" has no step named "' .. from_step .. '". `rdurable show` lists them.')
  end
  if journal.FINAL[e.status] then
    scope.cut, scope.spare = math.min(e.n, scope.cut or e.n), nil
    if scope.plan then scope.plan.cut, scope.plan.from = scope.cut, math.min(e.n, plan.from or e.n) end
  end
  return scope
end

local function is_discarded(r, e, scope)
  if e.kind == 'start' and e.status == 'COMPLETED' and children.orphaned(e.about) then return true end
  if not journal.FINAL[e.status] or e.n < scope.cut then return false end
  local plan, spare = scope.plan, scope.spare
  if not plan then return not (spare and e.status == 'COMPLETED' and e.name:sub(1, #spare) == spare) end
  if plan.from and e.n >= plan.from then return true end
  local verdict = verdict_on(r, plan, e.name)
  return verdict == 'again' or not verdict and e.status ~= 'COMPLETED'
end

-- A decided approval has spent its link, so asking again takes a new link and a new notification.
local function spent_with(r, e)
  local spent = {}
  if e.kind ~= 'approval' or e.status ~= 'COMPLETED' then return spent end
  for _, suffix in ipairs({ ':link', ':notify' }) do
    local part = journal.get(r, e.name .. suffix)
    if part and journal.FINAL[part.status] then spent[#spent + 1] = part end
  end
  return spent
end

-- The next cursor, and a page of fields and entries that is sized by the journal's average entry.
local function scan(r, cursor)
  local count = math.min(PAGE_ENTRIES, math.ceil(PAGE_BYTES * (r.entries + 1) / (r.bytes + 1)))
  return unpack(call('HSCAN', journal.key(r), cursor, 'COUNT', count))
end

-- Adds to the history. `text` is a JSON object.
local function supersede(r, text)
  r.superseded = (r.superseded or 0) + 1
  local mark = '{"superseded_by":' .. (r.retries or 0) + 1 .. ',"generation":' .. r.generation .. ','
  call('HSET', data_key(r), '~' .. digits[r.superseded], mark .. text:sub(2))
  spend_bytes(#text)
end

local function is_child(e)
  return e.kind == 'child' or e.kind == 'start'
end

local function discard(r, e, text)
  supersede(r, text)
  -- What had its effect must not be mistaken for the new attempt, so it gets a new key or id.
  local redo = (is_child(e) or e.status == 'COMPLETED') and (e.redo or 0) + 1 or e.redo
  call('HSET', journal.key(r), e.name, encode({ name = e.name, kind = e.kind, status = 'CUT', redo = redo }))
  if e.origin and e.kind ~= 'entity' then waits.give_back(e) end
end

local function cut_entry(r, e, text, scope)
  local afresh = e.status == 'CANCELLED' and (is_child(e) or e.kind == 'sleep' and e.name:find('^timer#'))
  if not afresh and not is_discarded(r, e, scope) then return end
  -- The page may be older than an approval's discarding of its parts.
  if (e.name:find(':link$') or e.name:find(':notify$')) and journal.get(r, e.name).status == 'CUT' then return end
  for _, part in ipairs(spent_with(r, e)) do discard(r, part, encode(part)) end
  discard(r, e, text)
  return true
end

-- Returns the cursor to go on from, or nothing after the last page.
local function cut_page(r, scope, cursor)
  local following, page = scan(r, cursor)
  for i = 2, #page, 2 do
    -- A page that is read again has lost what was cut, so each call gets further.
    if cut_entry(r, decode(page[i]), page[i], scope) and work.left <= 0 and i < #page then return cursor end
  end
  return following ~= '0' and following or nil
end

local function reopen(r)
  local problem = call('HGET', data_key(r), 'error')
  supersede(r, encode({ kind = 'ending', status = r.ended, error = problem or nil, at = clock.now }))
  call('HDEL', data_key(r), 'error')
  if r.plan and r.plan.pinned then
    format.upgrade() -- the first release ignores pins, and could give one task another's result
    r.pinned = r.plan.pinned
  end
  r.ended, r.cut, r.spare, r.plan, r.orphaned = nil, nil, nil, nil, nil
  r.retries, r.passes = (r.retries or 0) + 1, math.min(r.passes, 1)
  r.taken = r.seq -- the signals that are still in the journal were all read
  r.retried = math.max(clock.now, (r.retried or 0) + 1) -- gives the run a new span in traces
  if r.delayed_to and r.delayed_to > clock.now and r.passes == 0 then
    r.start_at = r.delayed_to
    timers.set('t|' .. r.id, r.start_at)
  end
  r.delayed_to, r.undoing = nil, nil
  timers.keep('r|' .. r.id)
  if not r.detached and children.wanted(r) then call('SADD', P .. 'attached:' .. r.parent, r.id) end
  lifecycle.resume(r)
end

-- Cuts the journal a page at a time, and reopens the run after the last. Returns the cursor to send
-- next, or false when done. The run stays ended meanwhile, so a caller that dies leaves it retryable.
function ops.retry(id, from_step, cursor)
  local r = runs.need(id)
  local scope = scope_of(r, cursor == '0' and from_step)
  if r.children and scope.cut and not r.cut then children.cancel_all(r) end -- an engine failure left them running
  r.cut, r.spare, r.plan = scope.cut, scope.spare, scope.plan
  runs.touch(r)
  waits.close(r, r.generation)
  if call('EXISTS', waits.key(r)) == 1 then return '0' end
  if r.cut then
    cursor = cut_page(r, scope, cursor)
    if cursor then return cursor end
    -- The code that led to the cut counts as new, so raising there again is a failure, not a bad deploy.
    r.seen = r.seen and r.cut > 1 and math.min(r.seen, r.cut - 2) or nil
    r.cancel = nil
  end
  reopen(r)
  return false
end

-- Kinds of entry whose effect reaches beyond the run.
local EFFECTS = { step = true, child = true, start = true, entity = true, send = true, publish = true }

-- One page of the completed work that a retry would do again: [next cursor, {name: number}].
function ops.preview_retry(id, from_step, cursor)
  local r = runs.need(id)
  local scope, again = scope_of(r, from_step), {}
  if not scope.cut then return { '0', again } end
  local following, page = scan(r, cursor)
  for i = 2, #page, 2 do
    local e = decode(page[i])
    if e.status == 'COMPLETED' and is_discarded(r, e, scope) then
      for _, each in ipairs({ e, unpack(spent_with(r, e)) }) do
        local only_waits = each.kind == 'child' and not each.own
        if EFFECTS[each.kind] and not only_waits and each.status == 'COMPLETED' then again[each.name] = each.n end
      end
    end
  end
  return { following, again }
end

-- What retries superseded, oldest first, leaving out the first `skip`. An empty page is the last.
function ops.superseded(id, skip)
  local r, page = runs.need(id), {}
  for count = skip + 1, math.min(r.superseded or 0, skip + PAGE_ENTRIES) do
    page[#page + 1] = call('HGET', data_key(r), '~' .. digits[count])
    spend_bytes(#page[#page])
    if work.left <= 0 then break end
  end
  return nil, '[' .. table.concat(page, ',') .. ']'
end
