<View>
  <Text name="text" value="$text" />
  <Header value="height" />
  <Number name="label_0" toName="text" required="true" />
  <Header value="weight" />
  <Number name="label_1" toName="text" required="true" />
</View>