package certs

import (
	"encoding/pem"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
)

// As on EKS, which also turns rotation on.
func TestKubeconfigWithAnExecPluginIsUsedAsItIs(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer from-the-plugin" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node"}}`)
	}))
	defer server.Close()
	dir := t.TempDir()
	const version = "client.authentication.k8s.io/v1beta1"
	for name, text := range map[string]string{
		"ca.crt": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})),
		"answer": fmt.Sprintf(`{"apiVersion": %q, "kind": "ExecCredential", "status": {"token": "from-the-plugin"}}`, version),
		"kubeconfig": fmt.Sprintf(`apiVersion: v1
kind: Config
current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: %q, certificate-authority: ca.crt}}]
users: [{name: u, user: {exec: {apiVersion: %q, command: cat, args: [%q]}}}]`, server.URL, version, filepath.Join(dir, "answer")),
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}

	client, rotator, err := Connect(ClientOptions{
		Node: "node", Kubeconfig: filepath.Join(dir, "kubeconfig"), Dir: dir, Rotate: true, Log: slog.New(slog.NewTextHandler(t.Output(), nil)),
	})
	if err != nil || rotator != nil {
		t.Fatalf("got the rotator %v and the error %v", rotator, err)
	}
	defer client.Disconnect()
	if node, err := client.Nodes().Get(t.Context(), "node"); err != nil || node.Name != "node" {
		t.Errorf("got %v, %v", node, err)
	}
}
