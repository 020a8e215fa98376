# These profiles confine nothing. They let Qubicle's sandbox have a user namespace, and
# capabilities in it, where AppArmor restricts those. Bubblewrap keeps its own
# profile, or its restriction, when any other program starts it.

abi <abi/4.0>,

profile qubicle @DIR@/qubicle{,-guest} flags=(attach_disconnected,mediate_deleted) {
  capability,
  network,
  unix,
  dbus,
  signal,
  ptrace,
  mqueue,
  io_uring,
  /{,**} rwlkm,

  /** pux,
  @BWRAP@ px -> qubicle-sandbox,
}

# No path leads here. The sandbox's programs cannot change profile, so they inherit this
# one. Qubicle takes their capabilities, and its own filter refuses them a user namespace.
profile qubicle-sandbox flags=(attach_disconnected,mediate_deleted) {
  capability,
  network,
  unix,
  dbus,
  signal,
  ptrace,
  mqueue,
  io_uring,
  /{,**} rwlkm,

  /** ix,
  userns,
  mount,
  umount,
  pivot_root,
}
