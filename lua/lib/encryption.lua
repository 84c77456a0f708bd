-- A namespace whose workers have `require_encryption` takes no value from a process that has no keys.
-- `meta` then has `encrypted`, and `config.encrypts` is 'required', true or absent.
local STORES_VALUES = {
  answer = true,
  commit = true,
  ingest = true,
  join = true, -- a worker is turned away before it is given runs
  operate = true,
  publish = true,
  request = true,
  signal = true,
  signal_with_start = true,
  start = true,
  update = true,
}

-- A worker with keys has joined, and its setting is now the namespace's.
function encryption.follow_worker()
  if config.encrypts ~= 'required' then return call('HDEL', keys.meta, 'encrypted') end
  format.upgrade() -- a release of format 1 writes in clear
  call('HSET', keys.meta, 'encrypted', '1')
end

-- For an operation of a sender that has no keys. A cancellation's reason is a value too.
function encryption.refuse_clear(op)
  if STORES_VALUES[op[1]] or op[1] == 'cancel' and op[3] and op[3] ~= '' then
    refuse(
      'StoreFormatError',
      'this namespace takes only encrypted values (require_encryption), and this process has no encryption_keys. '
        .. 'Set them as they are set on its workers. Nothing was changed.'
    )
  end
end
