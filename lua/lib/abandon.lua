-- Waits that end without an outcome: one that code gave up, or all that a generation left open.
local MOST_BYTES = 2 ^ 20

function waits.give_back(entry)
  if entry.home then
    local value = { kind = entry.kind, about = entry.about, output = entry.output, origin = entry.origin }
    value.token, entry.origin.token = entry.origin.token, nil
    outbox.post(entry.home, 'give_back', value)
  elseif entry.kind == 'event' then
    events.give_back(entry)
  else
    signals.send(entry.token, entry.output, entry.origin)
  end
end

-- Cancels an open entry, or one that holds a signal or an event, which is then given back. Other results stay.
function waits.abandon(run, entry, generation)
  call('SREM', keys.open(run, generation), entry.name)
  if not entry.open and not entry.origin then return end
  waits.detach(run, entry, generation)
  if entry.held then limits.release(run, entry, generation) end
  local value = entry.origin
    and not entry.home -- which gives it back
    and { kind = entry.kind, about = entry.about, token = entry.token, output = entry.output, origin = entry.origin }
  entry.status, entry.ended = 'CANCELLED', clock.now
  entry.n, entry.output, entry.origin, entry.due = nil, nil, nil, nil
  call('HSET', keys.journal(run, generation), entry.name, encode(entry))
  if entry.kind == 'approval' then waits.remember(run, entry, generation) end
  if value then waits.give_back(value) end
end

-- The same for an entry that code no longer waits for. `with_child` also cancels the child that it started.
function waits.give_up(run, name, with_child)
  local entry = journal.get(run, name)
  if not entry then return end
  local started = entry.open -- after a conflict, the id is another run's
  if entry.home and (entry.remote and entry.open or entry.origin) then remote.withdraw(run, entry, with_child) end
  waits.abandon(run, entry)
  if with_child and started then children.give_up(entry) end
end

-- Abandons all that a generation left open when it ended.
function waits.close(run, generation)
  local key, most = keys.open(run, generation), math.max(math.floor(work.left), 16)
  local names, entries = call('SRANDMEMBER', key, digits[most]), {}
  local missed = run.ended and run.missed
  local more = #names == most
  local bytes = 0
  if #names == 0 and not run.closing and not missed then return end
  for _, name in ipairs(names) do
    if bytes > MOST_BYTES then
      more = true
      break
    end
    local entry = journal.get(run, name, generation)
    if entry then
      entries[#entries + 1] = entry
    else
      call('SREM', key, name)
    end
    bytes = bytes + #(entry and (entry.output or entry.match or entry.error) or '')
    work.left = work.left - 1
  end
  table.sort(entries, function(one, other)
    return (one.n or 0) < (other.n or 0)
  end)
  for _, entry in ipairs(entries) do
    waits.abandon(run, entry, generation)
  end
  if missed and not events.release_missed(run) then more = true end
  local closing, which = run.closing or {}, digits[tonumber(generation)]
  if not more and not closing[which] then return end
  -- A journal is kept until its generation has been closed.
  closing[which] = more or nil
  run.closing = next(closing) and closing or nil
  runs.touch(run)
  if more then
    timers.job(TIMER.close_generation .. generation .. '|' .. run.id)
  elseif tonumber(generation) < run.generation - 1 then
    lifecycle.drop_journal(run, tonumber(generation))
  end
end

function fire.close_generation(argument)
  local generation, id = argument:match('^(%d+)|(.*)$')
  local run = runs.get(id)
  if not run then return end
  if run.ended or run.generation > tonumber(generation) then waits.close(run, generation) end
  if run.returning == tonumber(generation) and not (run.closing and run.closing[generation]) then
    run.returning = nil
    runs.touch(run)
    ready.add(run)
  end
end
