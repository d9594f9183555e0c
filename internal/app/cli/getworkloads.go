package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/keelet/keelet/internal/core/workloads"
	"github.com/keelet/keelet/internal/manifest"
	"github.com/keelet/keelet/internal/serve/local"
)

// kindsOf reads a list such as deploy,svc. It returns nil if a word is no kind.
func kindsOf(list string) (kinds []string) {
	for word := range strings.SplitSeq(list, ",") {
		for kind := range shortNames {
			if word == "all" || word == "workloads" && kind != kindPod && kind != kindService || kindOf(word) == kind {
				kinds = append(kinds, kind)
			}
		}
		if word != "all" && word != "workloads" && kindOf(word) == "" {
			return nil
		}
	}
	return kinds
}

// item is a workload or a Service. Encoded, it has its state and not its manifest.
type item struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`

	Condition workloads.Condition `json:"condition,omitzero"`
	Reason    string              `json:"reason,omitzero"`
	Message   string              `json:"message,omitzero"`
	ClusterIP string              `json:"clusterIP,omitzero"`
	Ports     []string            `json:"ports,omitzero"`
	URLs      []string            `json:"urls,omitzero"`
	// Ready counts replicas, a Job's completions, or a Service's endpoints, of Wanted.
	Ready  int32    `json:"ready"`
	Wanted int32    `json:"wanted"`
	Pods   []string `json:"pods"`
	// Failed counts a Job's pods that have.
	Failed int32 `json:"failed,omitzero"`

	// cells follow the name in a table.
	cells []string
}

func (i item) key() manifest.Key {
	return manifest.Key{Kind: i.Kind, Namespace: i.Namespace, Name: i.Name}
}

var (
	workloadHeaders = []string{"WORKLOAD", "READY", "STATUS", "DETAIL"}
	serviceHeaders  = []string{"SERVICE", "TYPE", "CLUSTER-IP", "PORTS", "READY", "URLS"}
)

func workloadItem(w workloads.Status, now time.Time) item {
	i := item{Kind: w.Kind, Namespace: w.Namespace, Name: w.Name, Condition: w.Condition, Reason: w.Reason, Message: w.Message, Ready: w.Ready, Wanted: w.Wanted, Pods: []string{}}
	for _, pod := range w.Pods {
		i.Pods = append(i.Pods, pod.Name)
	}
	var details []string
	if w.Condition != workloads.Complete {
		details = append(details, cmp.Or(w.Message, w.Reason))
	}
	if w.Job != nil {
		i.Ready, i.Wanted, i.Failed = w.Job.Succeeded, w.Job.Completions, w.Job.Failed
		if w.Job.Failed > 0 {
			details = append(details, count(int(w.Job.Failed), "pod")+" failed")
		}
	} else if w.Condition == workloads.Progressing && w.Updated < w.Wanted {
		details = append(details, fmt.Sprintf("%d up to date", w.Updated))
	}
	if w.Kind == "CronJob" && w.Job != nil {
		details = append(details, "last Job: "+string(w.Job.Condition))
	}
	if !w.NextSchedule.IsZero() {
		details = append(details, "next in "+duration.HumanDuration(w.NextSchedule.Sub(now)))
	}
	i.cells = []string{fmt.Sprintf("%d/%d", i.Ready, i.Wanted), string(w.Condition), strings.Join(slices.DeleteFunc(details, isEmpty), "; ")}
	return i
}

func serviceItem(s workloads.Service, urls []string) item {
	i := item{Kind: kindService, Namespace: s.Namespace, Name: s.Name, ClusterIP: s.ClusterIP, URLs: urls, Wanted: int32(len(s.Endpoints)), Pods: []string{}}
	for _, port := range s.Ports {
		if port.NodePort != 0 {
			i.Ports = append(i.Ports, fmt.Sprintf("%d:%d/%s", port.Port, port.NodePort, port.Protocol))
		} else {
			i.Ports = append(i.Ports, fmt.Sprintf("%d/%s", port.Port, port.Protocol))
		}
	}
	for _, endpoint := range s.Endpoints {
		if i.Pods = append(i.Pods, endpoint.Pod); endpoint.Ready {
			i.Ready++
		}
	}
	i.cells = []string{
		string(s.Type), cmp.Or(s.ClusterIP, s.ExternalName, "None"), cmp.Or(strings.Join(i.Ports, ","), "<none>"),
		fmt.Sprintf("%d/%d", i.Ready, i.Wanted), cmp.Or(strings.Join(urls, " "), "<none>"),
	}
	return i
}

// items returns the chosen workloads, and then the Services.
func (f *getFlags) items(application local.Application, kinds []string, name string) []item {
	all := []item{}
	for _, w := range application.Workloads {
		if w.Kind != kindPod {
			all = append(all, workloadItem(w, time.Now()))
		}
	}
	for _, service := range application.Services {
		all = append(all, serviceItem(service, application.URLsOf(service)))
	}
	return slices.DeleteFunc(all, func(i item) bool {
		return !slices.Contains(kinds, i.Kind) || name != "" && i.Name != name || f.namespace != "" && i.Namespace != f.namespace ||
			!f.selector.Matches(labels.Set(application.Labels[i.key().String()]))
	})
}

// getKinds prints workloads and Services, after the pods if those are among the kinds.
func (f *getFlags) getKinds(cmd *cobra.Command, kinds []string, name string) error {
	withPods := slices.Contains(kinds, kindPod)
	if withPods && (f.watch || f.encoded()) {
		return errors.New("-w, -o json and -o yaml take either pods or other kinds, such as workloads,svc")
	}
	if name != "" {
		key, _, err := f.owner(cmd.Context(), kinds[0], name)
		if err != nil {
			return err
		}
		f.namespace = key.Namespace
	}
	p := &itemPrinter{podPrinter: &podPrinter{getFlags: f, out: cmd.OutOrStdout()}, shown: map[manifest.Key]item{}}
	if f.watch {
		return f.client().WatchApplication(cmd.Context(), func(a local.Application) error { return p.printItems(f.items(a, kinds, name)) })
	}
	application, err := f.client().Application(cmd.Context())
	// A node's agent, or one of an earlier release, has only pods to show.
	if err != nil && !withPods {
		return err
	}
	if withPods {
		pods, err := f.pods(cmd.Context(), "")
		if err != nil {
			return err
		}
		if err := p.print(pods); err != nil {
			return err
		}
	}
	items := f.items(application, kinds, name)
	switch {
	case f.encoded() && name == "":
		return p.encode(map[string][]item{"items": items})
	case len(items) == 0 && !p.begun && withPods:
		cmd.PrintErrln("No pods.")
	case len(items) == 0 && !p.begun:
		cmd.PrintErrln("None.")
	}
	return p.printItems(items)
}

// itemPrinter prints workloads and Services, in a watch those that have changed.
type itemPrinter struct {
	*podPrinter
	workloads, services table
	shown               map[manifest.Key]item
}

func (p *itemPrinter) printItems(items []item) error {
	if len(p.shown) == 0 {
		p.allNamespaces = p.allNamespaces || p.namespace == "" && slices.ContainsFunc(items, func(i item) bool { return i.Namespace != metav1.NamespaceDefault })
	}
	var workloadRows, serviceRows [][]string
	for _, i := range items {
		if last, known := p.shown[i.key()]; known && slices.Equal(last.cells, i.cells) {
			continue
		}
		p.shown[i.key()] = i
		switch row := append([]string{i.Namespace, slashed(i.key())}, i.cells...); {
		case p.encoded():
			if err := p.encode(i); err != nil {
				return err
			}
		case i.Kind == kindService:
			serviceRows = append(serviceRows, row)
		default:
			workloadRows = append(workloadRows, row)
		}
	}
	return errors.Join(p.printTable(&p.workloads, workloadHeaders, workloadRows), p.printTable(&p.services, serviceHeaders, serviceRows))
}

func (p *itemPrinter) printTable(t *table, headers []string, rows [][]string) error {
	if len(rows) == 0 {
		return nil
	}
	if t.widths == nil && !p.noHeaders && p.output != "name" {
		if p.begun {
			fmt.Fprintln(p.out)
		}
		rows = slices.Insert(rows, 0, append([]string{"NAMESPACE"}, headers...))
	}
	p.begun = true
	for i, row := range rows {
		if p.output == "name" {
			rows[i] = row[1:2]
		} else if !p.allNamespaces {
			rows[i] = row[1:]
		}
	}
	return t.print(p.out, rows)
}
