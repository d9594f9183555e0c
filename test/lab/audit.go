package lab

import (
	"bytes"
	"encoding/json"
	"os"
	"slices"
	"time"
)

// Request is one request of a node to the API server.
type Request struct {
	Verb   string
	User   struct{ Username string }
	Object struct {
		Resource, Subresource, Namespace, Name string
	} `json:"objectRef"`
	Response struct{ Code int } `json:"responseStatus"`
	At       time.Time          `json:"requestReceivedTimestamp"`
	Answered time.Time          `json:"stageTimestamp"`
}

func (l *Lab) auditLog() string { return l.path("logs", "audit.log") }

// PodWrites returns from the audit log the node's attempts to create, change or
// delete a pod, refused ones too.
func (n *Node) PodWrites() ([]Request, error) { return n.lab.PodWritesOf(n.user()) }

// PodWritesOf is [Node.PodWrites] for any user in the group system:nodes.
func (l *Lab) PodWritesOf(name string) ([]Request, error) {
	requests, err := l.requestsOf(name)
	return slices.DeleteFunc(requests, func(r Request) bool {
		return r.Object.Resource != "pods" || r.Verb == "get" || r.Verb == "list" || r.Verb == "watch"
	}), err
}

// Requests returns from the audit log all that the node has asked for.
func (n *Node) Requests() ([]Request, error) { return n.lab.requestsOf(n.user()) }

func (l *Lab) requestsOf(name string) ([]Request, error) {
	log, err := os.ReadFile(l.auditLog())
	if err != nil {
		return nil, err
	}
	var requests []Request
	user := []byte(`"username":"` + name + `"`)
	for line := range bytes.Lines(log) {
		// The last line may be half written.
		if !bytes.Contains(line, user) || !bytes.HasSuffix(line, []byte("\n")) {
			continue
		}
		var r Request
		if err := json.Unmarshal(line, &r); err != nil {
			return nil, err
		}
		requests = append(requests, r)
	}
	return requests, nil
}
