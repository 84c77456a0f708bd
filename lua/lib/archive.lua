-- What Redis owes the archive. Nothing here is used until a sender that has the setting switches it on.
-- An item is queued when a run or a generation ends, and leaves once the archive has committed its copy.
--
-- unarchived            sorted set of items by stamp: <kind>|<run's stamp>|<generation>|<run id>
-- aside:<stamp>:<part>  what had to leave its own key before it was copied: a generation's journal, or the
--                       `data` and `logs` of a run whose id was taken
-- aside:<stamp>:facts   hash: the `record` of such a run; for a generation, `<number>` and `input<number>`
--
-- A record's `archive` equals `stamped.archive` once all of the run that has ended has been queued.
local HELD = 9e15 -- the expiry of a run whose retention is over, until it has been copied

function archive.switch_on()
  format.upgrade() -- a worker of format 1 would remove runs that have not been copied
  stamped.archive = clock.stamp()
  call('HSET', keys.meta, 'archive', stamped.archive, 'archive_scan', '0')
end

-- A client writes to few partitions, but its runs have children in any. Its first call waits for these.
function archive.tell_other_partitions()
  work.position = 1
  for target = 0, config.partitions - 1 do
    if target ~= config.partition then outbox.post(target, 'archive_on') end
  end
end

function archive.aside(stamp, part)
  return keys.aside .. stamp .. ':' .. part
end

local function item_for(kind, run, generation)
  return kind .. '|' .. run.stamp .. '|' .. digits[tonumber(generation or run.generation)] .. '|' .. run.id
end

function archive.parse(item)
  local kind, stamp, generation, id = item:match('^(%a+)|(%d+)|(%d+)|(.*)$')
  return { kind = kind, stamp = stamp, generation = tonumber(generation), id = id }
end

local function add(kind, run, generation)
  call('ZADD', keys.unarchived, clock.stamp(), item_for(kind, run, generation))
end

local function is_queued(kind, run, generation)
  return call('ZSCORE', keys.unarchived, item_for(kind, run, generation))
end

-- Queues what ended before the archive was switched on, and is still here.
function archive.catch_up(run)
  if run.hidden or run.real or run.archive == stamped.archive then return end
  run.archive = stamped.archive
  runs.save_later(run)
  if run.generation > 1 then add('generation', run, run.generation - 1) end
  if run.ended then add('run', run) end
end

function archive.run_ended(run)
  if run.archive == stamped.archive then return add('run', run) end
  archive.catch_up(run)
end

function archive.run_reopened(run)
  call('ZREM', keys.unarchived, item_for('run', run))
end

-- Call it before the record moves on to the next generation.
function archive.generation_ended(run)
  archive.catch_up(run)
  local number, input = digits[run.generation], call('HGET', keys.data .. run.id, 'input')
  local facts = encode({ version = run.version, began = run.began, ended = clock.now })
  call('HSET', archive.aside(run.stamp, 'facts'), number, facts, 'input' .. number, input)
  spend_bytes(#input)
  add('generation', run)
end

local function move_aside(key, run, part)
  if call('EXISTS', key) == 1 then call('RENAME', key, archive.aside(run.stamp, part)) end
end

-- Call it before an earlier generation's journal is dropped.
function archive.spare_journal(run, generation)
  if is_queued('generation', run, generation) then move_aside(keys.journal(run, generation), run, generation) end
end

-- Call it before an ended run is purged. The data of one that is being replaced is needed by its waiters too.
function archive.spare_run(run, replacing)
  archive.catch_up(run)
  archive.spare_journal(run, run.generation - 1)
  if not is_queued('run', run) then return end
  call('HSET', archive.aside(run.stamp, 'facts'), 'record', encode(run))
  move_aside(keys.journal(run), run, run.generation)
  call(replacing and 'COPY' or 'RENAME', keys.data .. run.id, archive.aside(run.stamp, 'data'))
  move_aside(keys.logs .. run.id, run, 'logs')
end

-- Whether a run whose retention is over must stay. `archive.forget` then sets its expiry again.
function archive.holds(run)
  archive.catch_up(run)
  if not is_queued('run', run) then return false end
  timers.expire(TIMER.remove_run .. run.id, HELD)
  return true
end

-- Takes an item off the queue, with all that was kept for it.
function archive.forget(item)
  call('ZREM', keys.unarchived, item)
  local about = archive.parse(item)
  local facts, number = archive.aside(about.stamp, 'facts'), digits[about.generation]
  if about.kind == 'generation' then
    call('HDEL', facts, number, 'input' .. number)
    call('UNLINK', archive.aside(about.stamp, number))
  elseif about.kind == 'run' and call('HDEL', facts, 'record') == 1 then
    for _, part in ipairs({ number, 'data', 'logs' }) do
      call('UNLINK', archive.aside(about.stamp, part))
    end
  elseif about.kind == 'run' then
    local timer = TIMER.remove_run .. about.id
    if tonumber(call('ZSCORE', keys.expiries, timer) or 0) == HELD then timers.expire(timer, clock.now) end
  end
end

-- Call it once the run has been purged. Its earlier generations may still be queued, ahead of the deletion.
-- An `erasure` takes the earlier runs of its id too.
function archive.run_deleted(run, alone)
  if run.hidden then return end
  archive.forget(item_for('run', run))
  add(alone and 'deletion' or 'erasure', run)
end
