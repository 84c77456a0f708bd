-- How one worker at a time copies the queue of lib/archive.lua. Each operation is safe to repeat.
--
-- meta  archive_id       the database that the namespace is archived in
--       archive_scan     the cursor of the search for runs that ended before the archive was switched on
--       archiver         the worker whose turn it is, until `archiver_until`
--       archive_trouble  why the latest try failed
local SHORT_QUEUE = 5000

local function queue_earlier_runs(cursor)
  local pattern = keys.run .. '*'
  local page = call('SCAN', cursor, 'MATCH', pattern, 'COUNT', 200)
  for _, key in ipairs(page[2]) do
    local run = runs.get(key:sub(#pattern))
    if run.ended or run.generation > 1 then archive.catch_up(run) end
  end
  if page[1] == '0' then
    call('HDEL', keys.meta, 'archive_scan')
  else
    call('HSET', keys.meta, 'archive_scan', page[1])
  end
end

-- The turn only saves work: the database's lock is what keeps two workers apart.
-- Returns false if it is another's, or else { now, waiting, scanning, troubled }.
function ops.archive_turn(worker, lease)
  local turn = call('HMGET', keys.meta, 'archiver', 'archiver_until', 'archive_scan', 'archive_trouble')
  local left = tonumber(turn[2] or 0) - clock.real
  if not stamped.archive or turn[1] ~= worker and left > 0 and left <= 10 * lease then return false end
  if turn[1] ~= worker or left < lease / 2 then
    call('HSET', keys.meta, 'archiver', worker, 'archiver_until', digits[clock.real + lease])
  end
  local scanning = turn[3] and call('ZCARD', keys.unarchived) < SHORT_QUEUE
  if scanning then queue_earlier_runs(turn[3]) end
  local waiting = call('ZCARD', keys.unarchived)
  return { now = clock.now, waiting = waiting, scanning = scanning, troubled = turn[4] and true }
end

function ops.archive_leave(worker, trouble)
  if call('HGET', keys.meta, 'archiver') == worker then call('HDEL', keys.meta, 'archiver', 'archiver_until') end
  if trouble and stamped.archive then call('HSET', keys.meta, 'archive_trouble', trouble) end
end

-- Whether this database is the namespace's. The first one to be offered becomes it.
function ops.archive_in(database)
  if not stamped.archive then return false end
  call('HSETNX', keys.meta, 'archive_id', database)
  return call('HGET', keys.meta, 'archive_id') == database
end

-- Where an item's parts are. Nothing while its waits are being closed, which changes its entries.
local function find_parts(about)
  local run, number = runs.get(about.id), digits[about.generation]
  if run and run.stamp == about.stamp then
    if run.closing and run.closing[number] then return end
    local parts = { journal = keys.journal(run, about.generation) }
    if about.kind == 'run' then
      parts.record, parts.data, parts.logs = run, keys.data .. run.id, keys.logs .. run.id
    elseif call('EXISTS', parts.journal) == 0 then
      parts.journal = archive.aside(about.stamp, number)
    end
    return parts
  end
  local parts = { journal = archive.aside(about.stamp, number) }
  if about.kind == 'run' then
    parts.record = decode(call('HGET', archive.aside(about.stamp, 'facts'), 'record'))
    parts.data, parts.logs = archive.aside(about.stamp, 'data'), archive.aside(about.stamp, 'logs')
  end
  return parts
end

-- Each of these adds to the piece, and returns its cursor, which is '0' when its part has been read.
local function read_facts(piece, parts)
  if piece.kind == 'generation' then
    local number = digits[piece.generation]
    piece.facts, piece.input = unpack(call('HMGET', archive.aside(piece.stamp, 'facts'), number, 'input' .. number))
    spend_bytes(#(piece.input or ''))
  else
    piece.record = encode(parts.record)
    spend_bytes(#piece.record)
  end
  return '0'
end

local function read_data(piece, parts, cursor)
  if not parts.data then return '0' end
  return scan.hash(parts.data, cursor, function(field, text)
    piece.data[field] = text
  end)
end

local function read_journal(piece, parts, cursor)
  return scan.hash(parts.journal, cursor, function(_, text)
    piece.entries[#piece.entries + 1] = text
  end)
end

local function read_logs(piece, parts, cursor)
  local position = tonumber(cursor)
  while parts.logs do
    local lines = call('LRANGE', parts.logs, digits[position], digits[position + 9])
    for _, line in ipairs(lines) do
      piece.logs[#piece.logs + 1] = line
      spend_bytes(#line)
    end
    position = position + 10
    if #lines < 10 then break end
    if work.left <= 0 then return digits[position] end
  end
  return '0'
end

local READERS = { read_facts, read_data, read_journal, read_logs }

-- Reads an item from `resume` on. A piece that is not its last has the `resume` of the next.
local function read_piece(item, queued, resume)
  local piece = archive.parse(item)
  piece.item, piece.queued = item, queued
  piece.data, piece.entries, piece.logs = {}, {}, {}
  if piece.kind == 'deletion' or piece.kind == 'erasure' then return piece end
  local parts = find_parts(piece)
  if not parts then return end
  local reader, cursor = unpack(resume or { 1, '0' })
  repeat
    cursor = READERS[reader](piece, parts, cursor)
    if cursor == '0' then reader = reader + 1 end
  until not READERS[reader] or cursor ~= '0' or work.bytes_left <= 0
  if READERS[reader] then piece.resume = { reader, cursor } end
  return piece
end

-- The next pieces of the queue, in order, after the item that was queued at `after`. With `resume`, the next
-- piece of that very item, or none if it has left the queue.
function ops.archive_page(after, resume)
  local rows = resume and call('ZRANGE', keys.unarchived, after, after, 'BYSCORE', 'WITHSCORES')
    or call('ZRANGE', keys.unarchived, '(' .. after, '+inf', 'BYSCORE', 'LIMIT', 0, 60, 'WITHSCORES')
  local pieces = {}
  for i = 1, #rows, 2 do
    local piece = read_piece(rows[i], string.format('%d', rows[i + 1]), resume)
    pieces[#pieces + 1] = piece
    work.left = work.left - 1
    if not piece or piece.resume or work.left <= 0 then break end
  end
  return pieces
end

-- The archive has committed these pairs of an item and its stamp. One that was queued again since then stays.
function ops.archived(copied)
  call('HDEL', keys.meta, 'archive_trouble')
  for _, each in ipairs(copied) do
    if tonumber(call('ZSCORE', keys.unarchived, each[1]) or 0) == tonumber(each[2]) then archive.forget(each[1]) end
  end
end
