-- Reopens a failed or cancelled run, or says what that would repeat.
--
-- The record's `cut` is the number of the first outcome that may have to go. The pass that ended the run
-- also leaves a plan, with a verdict on each entry that is an exception to "completed entries stay, and
-- failed ones go". Without a plan, as after the first release's workers, all goes from the cut on.
--
-- data:<id>  `?<name>`   <claim>|again or <claim>|keep. The claim tells this plan's from an earlier one's.
--            `~<count>`  what a retry superseded, as JSON
local PAGE_ENTRIES, PAGE_BYTES = 200, 1e6

-- The next cursor, and a page of fields and entries that is sized by the journal's average entry.
local function read_page(run, cursor)
  local count = math.min(PAGE_ENTRIES, math.ceil(PAGE_BYTES * (run.entries + 1) / (run.bytes + 1)))
  return unpack(call('HSCAN', keys.journal(run), cursor, 'COUNT', count))
end

-- Adds to the history. `text` is a JSON object.
local function supersede(run, text)
  run.superseded = (run.superseded or 0) + 1
  local mark = '{"superseded_by":' .. (run.retries or 0) + 1 .. ',"generation":' .. run.generation .. ','
  call('HSET', keys.data .. run.id, '~' .. digits[run.superseded], mark .. text:sub(2))
  spend_bytes(#text)
end

local function is_child(entry)
  return entry.kind == 'child' or entry.kind == 'start'
end

local function discard(run, entry, text)
  supersede(run, text)
  -- What had its effect must not be mistaken for the new attempt, so it gets a new key or id.
  local redo = (is_child(entry) or entry.status == 'COMPLETED') and (entry.redo or 0) + 1 or entry.redo
  call(
    'HSET',
    keys.journal(run),
    entry.name,
    encode({ name = entry.name, kind = entry.kind, status = 'CUT', redo = redo })
  )
  if entry.origin and entry.kind ~= 'entity' then waits.give_back(entry) end
end

local function cut_entry(run, entry, text, scope)
  local afresh = entry.status == 'CANCELLED'
    and (is_child(entry) or entry.kind == 'sleep' and entry.name:find('^timer#'))
  if not afresh and not journal.is_discarded(run, entry, scope) then return end
  -- The page may be older than an approval's discarding of its parts.
  if (entry.name:find(':link$') or entry.name:find(':notify$')) and journal.get(run, entry.name).status == 'CUT' then
    return
  end
  for _, part in ipairs(journal.spent_with(run, entry)) do
    discard(run, part, encode(part))
  end
  discard(run, entry, text)
  return true
end

-- Returns the cursor to go on from, or nothing after the last page.
local function cut_page(run, scope, cursor)
  local following, page = read_page(run, cursor)
  for i = 2, #page, 2 do
    -- A page that is read again has lost what was cut, so each call gets further.
    if cut_entry(run, decode(page[i]), page[i], scope) and work.left <= 0 and i < #page then return cursor end
  end
  return following ~= '0' and following or nil
end

-- A run that ended before any worker began it has yet to get what its definition gives.
local function move_to_version(run, version)
  if run.version == 0 then
    lifecycle.begin_generation(run, version)
    run.began = run.start_at or run.began
    run.paused = nil -- the resume that follows looks at the budget again
  end
  run.version = version
end

local function reopen(run, to_version)
  local problem = call('HGET', keys.data .. run.id, 'error')
  local ending = { kind = 'ending', status = run.ended, error = problem or nil, at = clock.now }
  if to_version and run.version > 0 then ending.version = run.version end
  supersede(run, encode(ending))
  call('HDEL', keys.data .. run.id, 'error')
  if run.plan and run.plan.pinned then
    format.upgrade() -- the first release ignores pins, and could give one task another's result
    run.pinned = run.plan.pinned
  end
  run.ended, run.cut, run.spare, run.plan, run.orphaned = nil, nil, nil, nil, nil
  run.retries, run.passes = (run.retries or 0) + 1, math.min(run.passes, 1)
  run.taken = run.seq -- the signals that are still in the journal were all read
  run.retried = math.max(clock.now, (run.retried or 0) + 1) -- gives the run a new span in traces
  if run.delayed_to and run.delayed_to > clock.now and run.passes == 0 then
    run.start_at = run.delayed_to
    timers.set(TIMER.start_run .. run.id, run.start_at)
  end
  run.delayed_to, run.undoing, run.failure = nil, nil, nil
  run.updated = clock.now -- even if this batch ends it again
  if to_version then move_to_version(run, to_version) end
  timers.keep(TIMER.remove_run .. run.id)
  if stamped.archive then archive.run_reopened(run) end
  if not run.detached and children.wanted(run) then call('SADD', keys.attached .. run.parent, run.id) end
  if run.shadows then remote.tell_shadows(run, 0) end
  if run.scheduled and config.partitions then schedules.tell_of(run) end
  lifecycle.resume(run)
end

-- Cuts the journal a page at a time, and reopens the run after the last. Returns the cursor to send
-- next, or false when done. The run stays ended meanwhile, so a caller that dies leaves it retryable.
-- With `ending`, it refuses any later ending, and any later run of this id.
function ops.retry(id, from_step, cursor, to_version, ending)
  local run = runs.need(id)
  if ending and ending ~= run.stamp .. '-' .. digits[run.retried or 0] then
    refuse('RunStateError', 'run "' .. id .. '" has been retried or replaced since it was shown. Look at it again.')
  end
  local scope = journal.retry_scope(run, cursor == '0' and from_step)
  if run.children and scope.cut and not run.cut then children.cancel_all(run) end -- an engine failure left them running
  run.cut = scope.cut
  run.spare = scope.spare
  run.plan = scope.plan
  runs.touch(run)
  waits.close(run, run.generation)
  if call('EXISTS', keys.open(run), keys.returning(run, run.generation)) > 0 then return '0' end
  if run.cut then
    cursor = cut_page(run, scope, cursor)
    if cursor then return cursor end
    -- The code that led to the cut counts as new, so raising there again is a failure, not a bad deploy.
    run.seen = run.seen and run.cut > 1 and math.min(run.seen, run.cut - 2) or nil
    run.cancel = nil
  end
  reopen(run, to_version)
  return false
end

-- Kinds of entry whose effect reaches beyond the run.
local EFFECTS = { step = true, child = true, start = true, entity = true, ask = true, send = true, publish = true }

-- One page of the completed work that a retry would do again: [next cursor, {name: number}].
function ops.preview_retry(id, from_step, cursor)
  local run = runs.need(id)
  local scope, again = journal.retry_scope(run, from_step), {}
  if not scope.cut then return { '0', again } end
  local following, page = read_page(run, cursor)
  for i = 2, #page, 2 do
    local entry = decode(page[i])
    if entry.status == 'COMPLETED' and journal.is_discarded(run, entry, scope) then
      for _, each in ipairs({ entry, unpack(journal.spent_with(run, entry)) }) do
        local only_waits = each.kind == 'child' and not each.own
        if EFFECTS[each.kind] and not only_waits and each.status == 'COMPLETED' then again[each.name] = each.n end
      end
    end
  end
  return { following, again }
end

-- What retries superseded, oldest first, leaving out the first `skip`. An empty page is the last.
function ops.superseded(id, skip)
  local run, page = runs.need(id), {}
  for count = skip + 1, math.min(run.superseded or 0, skip + PAGE_ENTRIES) do
    page[#page + 1] = call('HGET', keys.data .. run.id, '~' .. digits[count])
    spend_bytes(#page[#page])
    if work.left <= 0 then break end
  end
  return nil, '[' .. table.concat(page, ',') .. ']'
end
