-- Writing and reading streams. Chunks come in a commit, so a former owner's are refused with it.
local PAGE_ENTRIES, PAGE_BYTES = 500, 256 * 1024

local function note_emitter(key, step, name)
  local names = decode(call('HGET', key, step) or '[]')
  for _, known in ipairs(names) do
    if known == name then return end
  end
  names[#names + 1] = name
  call('HSET', key, step, encode(names))
end

-- `steps` are those whose chunks `text` holds. For the body's, `mark` says how far it has got instead.
function commands.emit(run, name, text, size, most, steps, mark)
  streams.append(run, name, text, size, false, most)
  if mark then
    run.emitted = mark
    return
  end
  local key = streams.emitters(run)
  call('HSETNX', key, '', digits[run.generation])
  for _, step in ipairs(steps) do
    note_emitter(key, step, name)
  end
  work.left = work.left - #steps / 10
end

-- Voids the step's chunks, in each stream that holds some.
function commands.reset(run, step, most)
  local key = streams.emitters(run)
  for _, name in ipairs(decode(call('HGET', key, step) or '[]')) do
    streams.append(run, name, false, #step, step, most)
    work.left = work.left - 0.5
  end
  call('HDEL', key, step)
end

local function add_reader(run, name, state, client, window)
  local count = 0
  for _ in pairs(state.readers) do
    count = count + 1
  end
  if count % 16 == 15 and not state.readers[client] then
    for other in pairs(state.readers) do
      if not workers.listening(other) then state.readers[other] = nil end
    end
  end
  state.readers[client] = streams.split(state.last) + window
  streams.save(run, name, state)
  runs.watch(run, client)
end

local function refuse_cursor(run, name, after, oldest)
  local offset, stamp = streams.split(after)
  local where = 'stream "' .. name .. '" of run "' .. run.id .. '"'
  local problem = where .. ' has no such cursor: it is from another stream, or Redis has lost writes.'
  if stamp < run.stamp then
    problem = 'the cursor is older than ' .. where .. ', so it is from another run or an earlier one of this id.'
  elseif oldest and offset < streams.split(oldest[1]) then
    problem = where .. ' has dropped what follows the cursor, as it keeps only its newest max_stream_bytes.'
  end
  refuse('CursorExpiredError', problem .. ' Read it without a cursor to get what it has.')
end

-- One page of a stream: [run's stamp, id of its newest entry, how the run ended or false, [[id, entry], ...]].
-- It follows the entry `after`, or with `inclusive` begins at it. Without `after` it begins at the oldest.
-- If the page reaches the newest entry, `client` is sent the next `window` bytes, and told of the run's end.
-- `stamp` is that of the run that the reader has been following.
function ops.stream_page(id, stamp, name, after, inclusive, client, window)
  local run = runs.need(id)
  if stamp and stamp ~= run.stamp then
    refuse('RunNotFoundError', 'run "' .. id .. '" was removed while it was read, and another has its id now.')
  end
  local key, state = streams.key(streams.owner(run), name), streams.load(run, name)
  local first = call('XRANGE', key, not after and '-' or inclusive and after or '(' .. after, '+', 'COUNT', '1')[1]
  if after then
    local found = first and (inclusive and first[1] or first[2][2]:match('^%["(.-)"')) or not inclusive and state.last
    if found ~= after then refuse_cursor(run, name, after, call('XRANGE', key, '-', '+', 'COUNT', '1')[1]) end
  end
  local page, reached = {}, state.last
  if first then
    local start = streams.split(first[2][2]:match('^%["(.-)"'))
    local rest = call('XRANGE', key, '(' .. first[1], digits[start + PAGE_BYTES], 'COUNT', PAGE_ENTRIES)
    table.insert(rest, 1, first)
    for i, entry in ipairs(rest) do
      page[i], reached = '["' .. entry[1] .. '",' .. entry[2][2] .. ']', entry[1]
    end
    work.left = work.left - #page / 50
  end
  if client and not run.ended and reached == state.last then add_reader(run, name, state, client, window) end
  local head = '["' .. run.stamp .. '","' .. state.last .. '",' .. encode(run.ended or false)
  return nil, head .. ',[' .. table.concat(page, ',') .. ']]'
end

-- A page of the names of a run's streams that have had an entry: [next cursor, names].
function ops.stream_names(id, cursor)
  local names = {}
  cursor = scan.hash(keys.streams .. streams.owner(runs.need(id)), cursor, function(name, state)
    if streams.split(decode(state).last) > 0 then names[#names + 1] = name end
    work.left = work.left - 0.2
  end)
  return { cursor, names }
end

-- The entries that end in the newest `bytes` of a stream, as [[id, entry], ...].
function ops.stream_tail(id, name, bytes)
  local run, page = runs.need(id), {}
  local start = math.max(0, streams.split(streams.load(run, name).last) - bytes)
  for i, entry in ipairs(call('XRANGE', streams.key(streams.owner(run), name), digits[start], '+')) do
    page[i] = '["' .. entry[1] .. '",' .. entry[2][2] .. ']'
    spend_bytes(#page[i])
  end
  work.left = work.left - #page / 50
  return nil, '[' .. table.concat(page, ',') .. ']'
end
