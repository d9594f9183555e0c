package ledger

// Pods and the Node arrive on different watches. So a pod that was scheduled because of
// a new label can arrive before that label does, and a rejection cannot be taken back.

// NodeRead ends a [ReadNode].
func (l *Ledger) NodeRead() []Order {
	l.nodeReads.ended++
	return l.admitAndFlush()
}

// mayHaveStaleNode reports whether no read of the Node has begun and ended since the pod arrived.
func (l *Ledger) mayHaveStaleNode(e *entry) bool {
	return l.config.RereadsNode && (e.nodeRead == 0 || e.nodeRead > l.nodeReads.ended)
}

// requestNodeRead keeps at most one read in flight. A read that began before the pod
// arrived may be stale too, so the pod waits for the next.
func (l *Ledger) requestNodeRead(e *entry) {
	if e.nodeRead == 0 {
		e.nodeRead = l.nodeReads.begun + 1
	}
	if l.nodeReads.begun == l.nodeReads.ended {
		l.nodeReads.begun++
		l.emit(ReadNode{})
	}
}
