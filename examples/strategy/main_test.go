package main

func Example() {
	main()
	// Output:
	// small has 2 cores and gets [6 13]
	// medium has 4 cores and gets [2 5 9 12]
	// large has 8 cores and gets [0 1 3 4 7 8 10 11]
}
