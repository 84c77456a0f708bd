-- Which entries a retry discards. ops/retry.lua describes the cut and the plan.

local function verdict_on(run, plan, name)
  local claim, verdict = (call('HGET', keys.data .. run.id, '?' .. name) or ''):match('^(%d+)|(.*)$')
  return claim == plan.claim and verdict or nil
end

-- What this retry goes by: `cut`, and either `plan` or `spare`. It writes nothing.
function journal.retry_scope(run, from_step)
  if run.ended ~= 'failed' and run.ended ~= 'cancelled' then
    refuse(
      'RunStateError',
      'run "' .. run.id .. '" is ' .. runs.status(run) .. '; only a failed or cancelled run can be retried.'
    )
  end
  if run.dismantled then
    refuse('RunStateError', 'run "' .. run.id .. '" is being removed, and has lost parts. Start a new run instead.')
  end
  local scope, plan = { cut = run.cut, spare = run.spare }, run.plan
  -- The first release retries without removing the plan.
  if plan and plan.cut == run.cut and plan.retried == run.retried then
    scope.cut = plan.first or plan.cut
    scope.plan = { claim = plan.claim, cut = scope.cut, retried = plan.retried, pinned = plan.pinned, from = plan.from }
  elseif run.cut then
    scope.cut = math.min(run.cut, journal.first_undone(run) or run.cut)
  end
  if not from_step then return scope end
  local entry = journal.get(run, from_step)
  if not entry then
    refuse(
      'WaitNotFoundError',
      'run "' .. run.id .. '" has no step named "' .. from_step .. '". `rdurable show` lists them.'
    )
  end
  if journal.FINAL[entry.status] then
    scope.cut, scope.spare = math.min(entry.n, scope.cut or entry.n), nil
    if scope.plan then
      scope.plan.cut, scope.plan.from = scope.cut, math.min(entry.n, plan.from or entry.n)
    end
  end
  return scope
end

function journal.is_discarded(run, entry, scope)
  if entry.kind == 'start' and entry.status == 'COMPLETED' and children.orphaned(run, entry) then return true end
  if not journal.FINAL[entry.status] or entry.n < scope.cut then return false end
  local plan, spare = scope.plan, scope.spare
  if not plan then return not (spare and entry.status == 'COMPLETED' and entry.name:sub(1, #spare) == spare) end
  if plan.from and entry.n >= plan.from then return true end
  local verdict = verdict_on(run, plan, entry.name)
  return verdict == 'again' or not verdict and entry.status ~= 'COMPLETED'
end

-- A decided approval has spent its link, so asking again takes a new link and a new notification.
function journal.spent_with(run, entry)
  local spent = {}
  if entry.kind ~= 'approval' or entry.status ~= 'COMPLETED' then return spent end
  for _, suffix in ipairs({ ':link', ':notify' }) do
    local part = journal.get(run, entry.name .. suffix)
    if part and journal.FINAL[part.status] then spent[#spent + 1] = part end
  end
  return spent
end
