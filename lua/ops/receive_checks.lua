-- The questions and answers by which two partitions reconcile (lib/reconcile.lua).

receive.reconcile = ties.reconcile_with

-- At the home of an entry that a run still awaits.
function receive.check_entry(source, tie)
  local shadow, entry = ties.find(tie)
  if not entry then
    outbox.post(source, 'unknown', tie)
  elseif entry.origin or entry.held then
    remote.report(shadow, entry)
  elseif tie.sent then
    remote.confirm(shadow, tie.name)
  end
end

-- The home knows nothing of this asking. Only the code has its arguments, so the run replays and asks again.
function receive.unknown(_, tie)
  local run, entry = ties.find(tie)
  if not (entry and entry.remote and run.generation == tie.generation) then return end
  remote.move_on(run, entry, nil)
  if entry.kind == 'step' then return remote.let_step_go(run, entry) end
  call('SREM', keys.open(run), entry.name)
  waits.detach(run, entry)
  entry.status, entry.ended, entry.lost = 'CANCELLED', clock.now, true
  journal.put(run, entry)
  if run.ended then return end
  if run.warm then owners.forget_warm(run) end
  owners.release(run)
  ready.add(run)
end

-- At the partition of a shadow's run.
function receive.check_shadow(home, tie)
  if tie.name then return ties.correct_shadow(home, tie) end
  local run = runs.get(tie.id)
  if not (run and ties.has_shadow(run, home)) then
    outbox.post(home, 'forget', { id = tie.id })
  elseif run.stamp ~= tie.stamp or not ties.is_in_step(run, tie) then
    outbox.post(home, 'follow', remote.outline(run))
  end
end

-- At the partition of a run whose end a schedule awaits. One that is gone counts as having ended.
function receive.check_scheduled(source, workflow, id)
  local run = runs.get(id) or { ended = 'cancelled', updated = clock.now }
  if run.ended then outbox.post(source, 'scheduled_run', workflow, { id = id, ended = run.ended, updated = run.updated }) end
end
