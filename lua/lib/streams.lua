-- A run's streams. Their keys hold the run's stamp, so a later run of the same id can never read them.
--
-- streams:<stamp><id>   hash: name -> JSON {last = the newest entry's id, readers = {client = offset}}
-- stream:<stamp><pair>  a Redis stream. An entry is a batch of chunks, or a reset.
-- emitters:<stamp><id>  hash: step -> JSON list of the streams that hold its chunks; '' -> the generation
--
-- An entry's id is `<offset>-<stamp>`, where the offset counts the stream's bytes up to the entry's end.
-- So ranges of ids are ranges of bytes. Each entry also names the one before it, which shows any gap.
local OVERHEAD = 48 -- bytes that Redis spends on an entry besides its text
local LARGEST_PUSHED = 64 * 1024
local SOONEST_SWEEP, LATEST_SWEEP = 1000, 86400000 -- milliseconds

-- What the keys of a run's streams are named after.
function streams.owner(run)
  return run.stamp .. run.id
end

function streams.key(owner, name)
  return keys.stream .. owner:sub(1, 16) .. pair(owner:sub(17), name)
end

-- The offset and the stamp in an entry's id.
function streams.split(id)
  local offset, stamp = id:match('^(%d+)-(%d+)$')
  return tonumber(offset), stamp
end

function streams.load(run, name)
  local text = call('HGET', keys.streams .. streams.owner(run), name)
  return text and decode(text) or { last = '0-' .. run.stamp, readers = {} }
end

local function plan_sweep(run)
  local retention = run.retention
  if retention == nil then retention = config.retention end
  local delay = math.max(SOONEST_SWEEP, math.min(retention or LATEST_SWEEP, LATEST_SWEEP))
  call('ZADD', keys.sweeps, digits[clock.now + delay], TIMER.sweep_streams .. streams.owner(run))
end

function streams.save(run, name, state)
  call('HSET', keys.streams .. streams.owner(run), name, encode(state))
  if run.streams then return end
  run.streams = true
  runs.touch(run)
  plan_sweep(run)
end

-- A client is sent entries up to the offset that it asked for. Then it is told to read, and is forgotten
-- until it does. So little piles up for one that is slow or gone.
local function push(run, name, state, entry)
  local head = '["",' .. encode(run.id) .. ',' .. encode(name)
  local offset = streams.split(state.last)
  for client, limit in pairs(state.readers) do
    if offset <= limit and #entry <= LARGEST_PUSHED and work.bytes_left > 0 then
      workers.tell(client, head .. ',["' .. state.last .. '",' .. entry .. ']]')
      spend_bytes(#entry)
    else
      workers.tell(client, head .. ',false]')
      state.readers[client] = nil
    end
  end
end

-- `text` holds chunks, or is false for a reset of the step `reset`. The stream keeps its newest `most` bytes.
function streams.append(run, name, text, size, reset, most)
  local key, state = streams.key(streams.owner(run), name), streams.load(run, name)
  local entry = encode({ state.last, run.generation, text, reset })
  local offset = streams.split(state.last) + size + OVERHEAD
  state.last = digits[offset] .. '-' .. clock.stamp()
  call('XADD', key, state.last, '', entry)
  if offset > most then call('XTRIM', key, 'MINID', digits[offset - most]) end
  spend_bytes(#entry)
  push(run, name, state, entry)
  streams.save(run, name, state)
end

-- The key that says which steps of this generation have emitted. An earlier generation's is dropped.
function streams.emitters(run)
  local key = keys.emitters .. streams.owner(run)
  local generation = call('HGET', key, '')
  if generation and generation ~= digits[run.generation] then call('UNLINK', key) end
  return key
end

-- Returns false if there was too much for one go and it must be called again.
function streams.drop(owner)
  local names = call('HRANDFIELD', keys.streams .. owner, '200')
  for _, name in ipairs(names) do
    call('UNLINK', streams.key(owner, name))
    call('HDEL', keys.streams .. owner, name)
  end
  call('UNLINK', keys.emitters .. owner)
  work.left = work.left - #names / 2
  if call('EXISTS', keys.streams .. owner) == 1 then return false end
  call('ZREM', keys.sweeps, TIMER.sweep_streams .. owner)
  return true
end

-- A release of format 1 removes a run and leaves its streams, so each run that has some is looked for
-- now and then.
function fire.sweep_streams(owner)
  local run = runs.get(owner:sub(17))
  if run and streams.owner(run) == owner then
    plan_sweep(run)
  elseif not streams.drop(owner) then
    call('ZADD', keys.sweeps, digits[clock.now], TIMER.sweep_streams .. owner)
  end
end
