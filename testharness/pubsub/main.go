// Command pubsub serves Google's in-memory Pub/Sub (pstest) over gRPC, and the REST calls
// that a test needs in order to set it up and look inside it on a second port.
package main

import (
	"flag"
	"log"
	"net"
	"net/http"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"cloud.google.com/go/pubsub/v2/pstest"
	"google.golang.org/grpc"
)

// Above the service's own limit, so that the refusal is the service's and not the transport's.
const maxFrameBytes = 64 << 20

func main() {
	grpcAddress := flag.String("grpc", "127.0.0.1:8085", "address of the gRPC API")
	restAddress := flag.String("rest", "127.0.0.1:8086", "address of the REST API")
	flag.Parse()

	fake := &pstest.NewServer().GServer
	faults := newFaults()

	server := grpc.NewServer(grpc.MaxRecvMsgSize(maxFrameBytes), grpc.UnaryInterceptor(faults.intercept))
	pb.RegisterPublisherServer(server, fake)
	pb.RegisterSubscriberServer(server, fake)
	listener, err := net.Listen("tcp", *grpcAddress)
	if err != nil {
		log.Fatal(err)
	}
	go func() { log.Fatal(server.Serve(listener)) }()
	log.Fatal(http.ListenAndServe(*restAddress, restAPI(fake, faults)))
}
