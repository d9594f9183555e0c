package ledger

// Pods and the Node arrive on different watches. So a pod that was scheduled because of
// a new label can arrive before that label does, and a rejection cannot be taken back.

// ReadNode asks for the Node as the server has it now. The caller gives any change to
// [Ledger.SetNode], and then calls [Ledger.NodeRead], also if the read failed.
type ReadNode struct{}

func (ReadNode) order() {}

// NodeRead ends a [ReadNode].
func (l *Ledger) NodeRead() []Order {
	l.nodeReads.ended++
	return l.settle()
}

// mayHaveStaleNode reports whether no read of the Node has begun and ended since the pod came.
func (l *Ledger) mayHaveStaleNode(e *entry) bool {
	return l.config.RereadsNode && (e.nodeRead == 0 || e.nodeRead > l.nodeReads.ended)
}

// requestNodeRead keeps one read in flight. One that began before the pod came proves nothing.
func (l *Ledger) requestNodeRead(e *entry) {
	if e.nodeRead == 0 {
		e.nodeRead = l.nodeReads.begun + 1
	}
	if l.nodeReads.begun == l.nodeReads.ended {
		l.nodeReads.begun++
		l.orders = append(l.orders, ReadNode{})
	}
}
