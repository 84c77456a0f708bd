-- What an operator sees of the archive's queue, and how a namespace changes its archive or does without one.

-- False if the namespace has no archive.
function ops.archive_status()
  if not stamped.archive then return false end
  local fields = call('HMGET', keys.meta, 'archive_id', 'archiver', 'archiver_until', 'archive_trouble')
  local oldest = call('ZRANGE', keys.unarchived, 0, 0, 'WITHSCORES')[2]
  return {
    database = fields[1],
    worker = tonumber(fields[3] or 0) > clock.real and fields[2],
    trouble = fields[4],
    waiting = call('ZCARD', keys.unarchived),
    waited = oldest and math.max(clock.now - math.floor(oldest / 1000), 0) or 0,
  }
end

-- From now on this database is the archive. It gets every ended run that Redis still has.
function ops.archive_adopt(database)
  archive.switch_on()
  call('HSET', keys.meta, 'archive_id', database)
end

-- Gives up what has not been copied. Returns [how many items that was, whether it is done].
function ops.archive_off()
  local items = call('ZRANGE', keys.unarchived, 0, 199)
  for _, item in ipairs(items) do
    archive.forget(item)
  end
  if #items == 200 then return { #items, false } end
  call('HDEL', keys.meta, 'archive', 'archive_id', 'archive_scan', 'archive_trouble', 'archiver', 'archiver_until')
  stamped.archive = false
  return { #items, true }
end
