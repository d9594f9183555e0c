# A container may use its own files and any network. It may not mount, change the kernel's
# settings, or reach a process that has another profile.
profile keelet-default flags=(attach_disconnected, mediate_deleted) {
  file,
  capability,
  network,
  unix,
  umount,
  deny mount,

  signal (send, receive) peer=keelet-default,
  ptrace (trace, tracedby, read, readby) peer=keelet-default,
  # The agent and the runtime stop containers and measure them. Some hosts name the runtimes' profiles.
  signal (receive) peer={unconfined,crun,runc,keelet},
  ptrace (readby, tracedby) peer={unconfined,crun,runc,keelet},

  # In /proc, only the directories of processes and the settings of shared memory are writable.
  deny /proc/* w,
  deny /proc/[^0-9s]*/** w,
  deny /proc/s[^y]*/** w,
  deny /proc/sysvipc/** w,
  deny /proc/sys/[^k]** w,
  deny /proc/sys/kernel/{[^s],s[^h],sh[^m]}** w,
  deny /proc/{kcore,kmem,mem,sysrq-trigger} rwklx,

  # In /sys, only cgroups can be.
  deny /sys/{[^f]*,f[^s]*}/** wklx,
  deny /sys/fs/{[^c]*,c[^g]*}/** wklx,
  deny /sys/{firmware,kernel/security,devices/virtual/powercap}/** rwklx,
}
